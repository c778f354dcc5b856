#include "text/template/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/printable.h"
#include "text/template/code_points.h"
#include "text/template/string_operations.h"

namespace stagepipe::jinja {
namespace {

constexpr std::string_view decimal_digits = "0123456789";
constexpr std::string_view name_characters =
    "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

// Decodes what follows a backslash, and takes it off `rest`.
std::string unescape(std::string_view& rest) {
  const char letter = rest.front();
  if (letter == 'N' || (letter & 0x80) != 0) refuse("a backslash before N or outside ASCII");
  const bool octal = letter >= '0' && letter <= '7';
  if (!octal) rest.remove_prefix(1);
  if (letter == '\n') return "";
  if (const auto at = std::string_view("abfnrtv\\'\"").find(letter); at != String::npos)
    return {"\a\b\f\n\r\t\v\\'\""[at]};
  const std::size_t width = std::string_view("xuU").find(letter);
  if (!octal && width == String::npos) return {'\\', letter};
  const std::size_t wanted = octal ? 3 : 2U << width;
  const std::string_view digits = rest.substr(0, wanted);
  std::uint32_t code = 0;
  const std::size_t size =
      std::from_chars(digits.begin(), digits.end(), code, octal ? 8 : 16).ptr - digits.begin();
  if ((!octal && size < wanted) || code > 0x10FFFF)
    fail(ErrorKind::invalid, "a string has a bad escape \\{}", letter);
  if (code >= 0xD800 && code <= 0xDFFF) refuse("a surrogate in a string");
  rest.remove_prefix(size);
  return encode(static_cast<std::int32_t>(code));
}

class Lexer {
 public:
  Lexer(const String& source, int& line) : source_(source), rest_(source.view()), line_(line) {}

  std::vector<Token> read() {
    while (!rest_.empty()) {
      std::size_t size = rest_.find('{');
      while (size < rest_.size() - 1 && !std::string_view("{%#").contains(rest_[size + 1]))
        size = rest_.find('{', size + 1);
      read_text(size < rest_.size() - 1 ? size : rest_.size());
      if (rest_.empty()) break;
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (const auto raw = find_tag_end(0, "raw")) {
        read_raw(*raw);
      } else {
        read_tag();
      }
    }
    add(Token::Type::end, 0);
    return std::move(tokens_);
  }

 private:
  [[nodiscard]] std::size_t offset() const { return source_.size() - rest_.size(); }
  [[nodiscard]] char at(std::size_t ahead) const {
    return ahead < rest_.size() ? rest_[ahead] : '\0';
  }
  [[nodiscard]] std::size_t control_size(std::size_t ahead) const {
    return at(ahead) == '-' || at(ahead) == '+' ? 1 : 0;
  }
  [[nodiscard]] std::size_t past_spaces(std::size_t ahead) const {
    return rest_.size() - strip(source_.part(offset() + ahead), Side::left).size();
  }

  void skip(std::size_t size) {
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, size), '\n'));
    rest_.remove_prefix(size);
  }

  void add(Token::Type type, std::size_t size, Value value = {}) {
    tokens_.emplace_back(type, line_, rest_.substr(0, size), std::move(value));
    skip(size);
  }

  // Up to a tag, which may take the white space before it.
  void read_text(std::size_t size) {
    String text = source_.part(offset(), size);
    const String stripped = strip(text, Side::right);
    const std::size_t last_line = text.view().rfind('\n') + 1;
    const bool starts_line = last_line > 0 || offset() == 0 || source_.view()[offset() - 1] == '\n';
    if (at(size + 2) == '-') {
      text = stripped;
    } else if (size < rest_.size() && at(size + 1) != '{' && at(size + 2) != '+' && starts_line &&
               stripped.size() <= last_line) {
      text = text.part(0, last_line);
    }
    if (text.empty()) return skip(size);
    add(Token::Type::text, size, text);
  }

  // Skips the white space that a tag takes after it, given the character before its closing sign.
  void trim_after(char control, bool is_block) {
    if (control == '-') return skip(past_spaces(0));
    if (is_block && control != '+' && at(0) == '\n') skip(1);
  }

  void skip_comment() {
    const std::size_t start = 2 + control_size(2);
    const std::size_t end = rest_.find("#}", start);
    if (end == String::npos) fail(ErrorKind::invalid, "a comment has no end");
    const char control = end > start ? at(end - 1) : '\0';
    skip(end + 2);
    trim_after(control, true);
  }

  // If a tag that holds only `word` starts there, the place after it.
  [[nodiscard]] std::optional<std::size_t> find_tag_end(std::size_t ahead,
                                                        std::string_view word) const {
    if (!rest_.substr(ahead).starts_with("{%")) return std::nullopt;
    ahead = past_spaces(ahead + 2 + control_size(ahead + 2));
    if (!rest_.substr(ahead).starts_with(word)) return std::nullopt;
    ahead = past_spaces(ahead + word.size());
    ahead += control_size(ahead);
    return rest_.substr(ahead).starts_with("%}") ? std::optional(ahead + 2) : std::nullopt;
  }

  void read_raw(std::size_t start) {
    const char opening = at(start - 3);
    if (opening == '+') fail(ErrorKind::invalid, "'raw' cannot end in '+'");
    skip(start);
    trim_after(opening, false);
    for (std::size_t size = 0; (size = rest_.find("{%", size)) != String::npos; ++size) {
      const auto end = find_tag_end(size, "endraw");
      if (!end) continue;
      const char closing = at(*end - 3);
      read_text(size);
      skip(*end - size);
      return trim_after(closing, true);
    }
    fail(ErrorKind::invalid, "'raw' has no 'endraw'");
  }

  void read_tag() {
    const bool is_block = at(1) == '%';
    const std::string_view closing = is_block ? "%}" : "}}";
    add(Token::Type::sign, 2);
    skip(control_size(0));
    for (int braces = 0; skip(past_spaces(0)), !rest_.empty();) {
      const char control = at(0);
      const std::size_t ahead = is_block || control == '-' ? control_size(0) : 0;
      if (braces == 0 && rest_.substr(ahead).starts_with(closing)) {
        skip(ahead);
        add(Token::Type::sign, 2);
        return trim_after(control, is_block);
      }
      if (control == '{') ++braces;
      if (control == '}') --braces;
      read_token();
    }
  }

  void read_token() {
    if (at(0) == '"' || at(0) == '\'') return read_string();
    if (decimal_digits.contains(at(0))) return read_number();
    if (name_characters.contains(at(0))) {
      const std::size_t size = std::min(rest_.find_first_not_of(name_characters), rest_.size());
      if (size > max_name_bytes)
        fail(ErrorKind::does_not_fit, "a name is longer than {} bytes", max_name_bytes);
      return add(Token::Type::name, size);
    }
    for (const std::string_view sign : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(sign)) return add(Token::Type::sign, 2);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").contains(at(0))) return add(Token::Type::sign, 1);
    const auto [code, size] = first_code_point(rest_);
    if (is_letter(code)) refuse("a name outside ASCII");
    fail(ErrorKind::invalid, "unexpected {}", quote(rest_.substr(0, size)));
  }

  void read_string() {
    std::string text;
    for (std::string_view rest = rest_.substr(1); !rest.empty();) {
      const char next = rest.front();
      rest.remove_prefix(1);
      if (next == at(0)) return add(Token::Type::string, rest_.size() - rest.size(), String(text));
      text += next == '\\' && !rest.empty() ? unescape(rest) : std::string{next};
    }
    fail(ErrorKind::invalid, "a string has no end");
  }

  [[nodiscard]] std::size_t past_digits(std::size_t ahead) const {
    while (decimal_digits.contains(at(ahead))) {
      ahead += at(ahead + 1) == '_' && decimal_digits.contains(at(ahead + 2)) ? 2 : 1;
    }
    return ahead;
  }

  void read_number() {
    const std::size_t whole = past_digits(0);
    std::size_t size = whole;
    if (source_.view()[offset() - 1] != '.') {  // As in `rows.0.1`.
      if (at(size) == '.' && decimal_digits.contains(at(size + 1))) size = past_digits(size + 1);
      const std::size_t exponent = size + 1 + control_size(size + 1);
      if ((at(size) == 'e' || at(size) == 'E') && decimal_digits.contains(at(exponent)))
        size = past_digits(exponent);
    }
    std::string digits(rest_.substr(0, size));
    std::erase(digits, '_');
    const char* end = digits.data() + digits.size();
    double real = 0;
    std::size_t integer = 0;
    const auto parsed = size > whole ? std::from_chars(digits.data(), end, real)
                                     : std::from_chars(digits.data(), end, integer);
    const bool other_base = at(0) == '0' && size == whole &&
                            (integer > 0 || std::string_view("bBoOxX").contains(at(1)));
    if (parsed.ec != std::errc() || other_base)
      refuse("the number " +
             quote(rest_.substr(0, rest_.find_first_not_of(name_characters, size))));
    add(Token::Type::number, size, size > whole ? Value(real) : Value(integer));
  }

  const String& source_;
  std::string_view rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> read_tokens(const String& source, int& line) {
  return Lexer(source, line).read();
}

}  // namespace stagepipe::jinja
