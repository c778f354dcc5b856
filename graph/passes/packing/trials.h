#pragma once

#include <set>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include <fmt/format.h>

#include "graph/kinds/decoder.h"
#include "graph/sizes.h"

namespace stagepipe {

// Why a decoder cannot be packed. That is no error: it then runs plain.
class Declined : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Arguments>
[[noreturn]] void decline(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Declined(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// A decoder at several steps of its own loop: two short prompts, a new token early on, and one at
// the end of the context. Each value has a known shape at each. Those that depend on no token can
// also be computed there, without the model's matrices: masks, lengths, scales, shapes.
class Trials {
 public:
  struct Step {
    std::int64_t tokens = 0;
    std::int64_t past = 0;
    Sizes sizes;
    std::unordered_map<std::string, Value> values;

    [[nodiscard]] std::int64_t length() const { return past + tokens; }
    // A loop never gives several tokens after a past, and some exports cannot take them.
    [[nodiscard]] bool is_optional() const { return tokens > 1 && past > 0; }
  };

  // Both must outlive it. Every call here may decline.
  Trials(const Graph& graph, const Decoder& decoder, std::int64_t context);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const Decoder& decoder() const { return decoder_; }
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }

  // Whether it depends on the contents of the tokens or the caches; or on those or the positions'.
  [[nodiscard]] bool has_content(const std::string& name) const;
  [[nodiscard]] bool is_by_token(const std::string& name) const;
  [[nodiscard]] bool is_fixed(const std::string& name) const;
  // For positions that the graph works out for itself, what it adds to the true ones.
  [[nodiscard]] std::optional<std::int64_t> counts_positions(const std::string& name) const;
  // Null for an input or a weight.
  [[nodiscard]] const onnx::NodeProto* producer(const std::string& name) const;
  // The value that it is a copy of, or else itself.
  [[nodiscard]] std::string original(std::string name) const;

  // The same, through casts between floats too.
  [[nodiscard]] std::string uncast(std::string name) const;
  [[nodiscard]] DataType type(const std::string& name) const;
  [[nodiscard]] Shape shape(const std::string& name, const Step& step) const;
  [[nodiscard]] Shape shape(const std::string& name) const { return shape(name, steps_.front()); }

  // Computes these values at each step. None may have content.
  void evaluate(const std::set<std::string>& names);
  // These take values that have been evaluated.
  [[nodiscard]] bool is_constant(const std::string& name) const;
  [[nodiscard]] const Value& constant(const std::string& name) const;
  // Whether it is, at each step, that step's `length` plus `offset`.
  [[nodiscard]] bool is_length(const std::string& name, std::int64_t offset = 0) const;
  // If it is always the tokens' positions plus one number, that number.
  [[nodiscard]] std::optional<std::int64_t> position_offset(const std::string& name) const;

 private:
  enum class Source : std::uint8_t { shapes, positions, content };

  void follow_sources();
  void find_positions();
  [[nodiscard]] onnx::GraphProto graph_behind(const std::set<std::string>& names,
                                              const Step& step) const;

  const Graph& graph_;
  const Decoder& decoder_;
  PerValue<Source> sources_;
  std::vector<Step> steps_;
  std::unordered_map<std::string, std::int64_t> counted_positions_;
};

// Whether it is a copy, or a cast between types of float.
[[nodiscard]] bool keeps_numbers(const Trials& trials, const onnx::NodeProto& node);

}  // namespace stagepipe
