#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "text/tokenizer/budget.h"
#include "text/tokenizer/setting.h"

struct re_pattern_buffer;

namespace stagepipe::tokenizing {

// A regular expression, or a plain string.
class Pattern {
 public:
  using Found = std::function<void(std::size_t begin, std::size_t end)>;

  explicit Pattern(const Setting& setting);
  explicit Pattern(std::string_view regex);

  [[nodiscard]] bool is_regex() const { return regex_ != nullptr; }
  [[nodiscard]] const std::string& source() const { return source_; }

  // From the left, with no overlaps.
  void find_all(std::string_view text, Budget& budget, const Found& found) const;

 private:
  void compile();

  std::string source_;
  std::shared_ptr<re_pattern_buffer> regex_;
};

// \p{L}, \p{N} and \w as Hugging Face's patterns have them, which is by Unicode 16.
[[nodiscard]] bool is_pattern_letter(char32_t code);
[[nodiscard]] bool is_pattern_number(char32_t code);
[[nodiscard]] bool is_pattern_word(char32_t code);

}  // namespace stagepipe::tokenizing
