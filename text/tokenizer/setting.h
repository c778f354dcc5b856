#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <simdjson.h>

#include "text/tokenizer/bounds.h"

namespace stagepipe::tokenizing {

// A value in tokenizer.json, lent by its parser. A missing one is null. Reading one as what it is
// not throws `invalid`, with its key.
class Setting {
 public:
  Setting(simdjson::dom::parser& parser, std::string_view json);

  explicit operator bool() const { return value_.has_value(); }
  [[nodiscard]] bool is_text() const { return value_ && value_->is_string(); }

  [[nodiscard]] Setting operator[](std::string_view key) const;
  [[nodiscard]] std::vector<Setting> items(std::size_t max = max_tokens) const;
  [[nodiscard]] std::pair<Setting, Setting> pair() const;
  [[nodiscard]] std::vector<std::pair<std::string_view, Setting>> members() const;

  [[nodiscard]] std::string_view text(std::size_t max_bytes = max_spelling_bytes) const;
  [[nodiscard]] std::string text_or(std::string_view otherwise) const;
  [[nodiscard]] std::string character() const;
  [[nodiscard]] bool flag_or(bool otherwise) const;
  [[nodiscard]] double number() const;
  [[nodiscard]] std::size_t count(std::size_t max = max_tokens - 1) const;

  // The components that this one stands for: none if null, and those under `key` if a Sequence.
  [[nodiscard]] std::vector<Setting> steps(std::string_view key) const;

  // Throws `unsupported` for this text, or for this component's type.
  [[noreturn]] void refuse() const;

 private:
  Setting(std::string_view key, simdjson::dom::element value);
  explicit Setting(std::string_view key) : key_(key) {}

  template <class Type>
  Type as(std::string_view expected) const;

  std::string_view key_;
  std::optional<simdjson::dom::element> value_;
};

}  // namespace stagepipe::tokenizing
