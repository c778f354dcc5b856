#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/piece.h"
#include "text/tokenizer/setting.h"
#include "text/tokenizer/table.h"

namespace stagepipe::tokenizing {

using Id = std::uint32_t;

// The model's own tokens and the added ones.
class Vocabulary {
 public:
  struct Entry {
    std::string spelling;
    bool used = false;
    bool special = false;  // Left out of decoded text, on request.
  };

  explicit Vocabulary(const Setting& file);

  void decode_as(Id id, std::string_view spelling) { entries_[id].spelling = spelling; }

  [[nodiscard]] std::optional<Id> find(std::string_view spelling) const;
  [[nodiscard]] std::optional<Id> find_in_model(std::string_view spelling) const;
  // Throws `invalid` if the model lacks it.
  [[nodiscard]] Id require(std::string_view spelling) const;

  // Whether it is never made of a user's bytes, as no special token is.
  [[nodiscard]] bool is_control(Id id) const { return controls_[id]; }
  // Whether `source` may become this token.
  [[nodiscard]] bool allows(Id id, const Piece& source) const {
    return source.marks.empty() || !is_control(id) || !source.from_user();
  }

  // Null if there is no such token.
  [[nodiscard]] const Entry* entry(std::int64_t id) const;
  [[nodiscard]] const Entry& operator[](Id id) const { return entries_[id]; }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }

 private:
  using Ids = Table<std::string, Id>;

  Entry& add(Ids& ids, std::string_view spelling, std::size_t id);

  Ids model_;
  Ids added_;
  std::vector<Entry> entries_;
  std::vector<bool> controls_;  // Apart, so that they stay in the processor's cache.
};

// Old files do not state it.
[[nodiscard]] std::string_view model_type(const Setting& model);

}  // namespace stagepipe::tokenizing
