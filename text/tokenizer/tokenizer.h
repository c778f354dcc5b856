#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/marked_text.h"

namespace stagepipe {

using Token = std::int64_t;

struct Encoding {
  std::vector<Token> tokens;
  std::vector<Token> type_ids;
};

// A Hugging Face tokenizer.json, of format 1.0 or 2.0. Any number of threads may use it at once,
// and copies share their tables.
//
// Text that is not UTF-8, and a token that is not in the vocabulary, are `invalid`. Work past one
// of the bounds in bounds.h is `does_not_fit`.
class Tokenizer {
 public:
  // Throws `invalid`, or `unsupported` with the name of the component. Accepts a byte order mark.
  explicit Tokenizer(std::string_view json);

  // As Hugging Face's, with the file's truncation and padding ignored.
  [[nodiscard]] Encoding encode(std::string_view text, bool add_special_tokens = true) const;
  [[nodiscard]] Encoding encode_pair(std::string_view first, std::string_view second) const;

  // As `encode(prompt.text, false)`, except that a user's bytes never give a special token. Its
  // spelling stays text, and a character that only a special "unknown" token covers is dropped.
  [[nodiscard]] std::vector<Token> encode_prompt(const MarkedText& prompt) const;

  // As Hugging Face's. Always UTF-8.
  [[nodiscard]] std::string decode(std::span<const Token> tokens, bool skip_special) const;

  // What `token` adds in the middle of a text. May be a part of a character.
  [[nodiscard]] std::string bytes_of(Token token) const;

  // By its spelling in the file, such as "Ġthe".
  [[nodiscard]] std::optional<Token> find(std::string_view spelling) const;

  [[nodiscard]] bool has(Token token) const;

  // False also for a token that is not in the vocabulary.
  [[nodiscard]] bool is_special(Token token) const;

  // One more than the highest token. A file may leave numbers below it unused.
  [[nodiscard]] std::size_t size() const;

 private:
  friend class Detokenizer;
  struct Parts;

  std::shared_ptr<const Parts> parts_;
};

}  // namespace stagepipe
