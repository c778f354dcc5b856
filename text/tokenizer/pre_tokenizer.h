#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "text/tokenizer/piece.h"
#include "text/tokenizer/setting.h"

namespace stagepipe::tokenizing {

// Cuts text into words, by the file's "piece_normalizer" and "pre_tokenizer".
class PreTokenizer {
 public:
  // Takes words that follow each other, by where they end.
  using Sink = std::function<void(const Piece& words, std::span<const std::uint32_t> ends)>;
  struct Next;
  using Step = std::function<void(const Piece&, const Next&)>;

  // The steps that are still to come.
  struct Next {
    std::span<const Step> steps;
    Budget& budget;
    const Sink& sink;

    void operator()(const Piece& piece) const {
      if (piece.text.empty()) return;
      const auto end = static_cast<std::uint32_t>(piece.text.size());
      if (steps.empty()) return sink(piece, {&end, 1});
      steps.front()(piece, {steps.subspan(1), budget, sink});
    }
  };

  explicit PreTokenizer(const Setting& file);

  // No word is empty.
  void split(const Piece& piece, Budget& budget, const Sink& sink) const {
    Next{steps_, budget, sink}(piece);
  }

  // Whether the words have yet to be spelled in GPT-2's alphabet, which a cached one never needs.
  [[nodiscard]] bool byte_level() const { return byte_level_; }

 private:
  void add_piece_normalizer(const Setting& step);
  void add(const Setting& step);
  void add_metaspace(const Setting& step);

  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace stagepipe::tokenizing
