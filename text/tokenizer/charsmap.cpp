#include "text/tokenizer/charsmap.h"

#include <cstring>

#include <openssl/evp.h>
#include <utf8proc.h>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe::tokenizing {
namespace {

[[noreturn]] void refuse_charsmap() {
  fail(ErrorKind::invalid, "the tokenizer's 'precompiled_charsmap' is damaged");
}

std::string from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int written = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                      reinterpret_cast<const unsigned char*>(text.data()),
                                      static_cast<int>(text.size()));
  const int padding =
      static_cast<int>(text.ends_with("=")) + static_cast<int>(text.ends_with("=="));
  if (written < padding) refuse_charsmap();
  bytes.resize(written - padding);
  return bytes;
}

std::size_t grapheme_end(std::string_view text, std::size_t begin) {
  utf8proc_int32_t state = 0;
  Rune last = rune_at(text, begin);
  while (last.end < text.size()) {
    const Rune next = rune_at(text, last.end);
    if (utf8proc_grapheme_break_stateful(last.code, next.code, &state)) break;
    last = next;
  }
  return last.end;
}

}  // namespace

Charsmap::Charsmap(std::string_view base64) {
  const std::string bytes = from_base64(base64);
  std::uint32_t size = 0;
  if (bytes.size() < sizeof size) refuse_charsmap();
  std::memcpy(&size, bytes.data(), sizeof size);
  if (size == 0 || size % 4 != 0 || size > bytes.size() - sizeof size) refuse_charsmap();
  units_.resize(size / 4);
  std::memcpy(units_.data(), bytes.data() + sizeof size, size);
  replacements_ = bytes.substr(sizeof size + size);
  if (valid_length(replacements_) != replacements_.size()) refuse_charsmap();
  for (char32_t code = 0; code < ascii_stays_.size(); ++code)
    ascii_stays_[code] = code != '\r' && !find(to_utf8(code));
}

std::optional<std::string_view> Charsmap::find(std::string_view key) const {
  const auto offset = [](std::uint32_t unit) { return (unit >> 10U) << ((unit & 0x200U) >> 6U); };
  std::size_t node = offset(units_[0]);
  for (const unsigned char byte : key) {
    node ^= byte;
    if (byte == 0 || node >= units_.size() || (units_[node] & 0x800000FFU) != byte) break;
    const bool has_leaf = (units_[node] & 0x100U) != 0;
    node ^= offset(units_[node]);
    if (!has_leaf) continue;
    if (node >= units_.size()) refuse_charsmap();
    const std::size_t begin = units_[node] & 0x7FFFFFFFU;
    if (begin > replacements_.size() || (replacements_[begin] & 0xC0) == 0x80) refuse_charsmap();
    return replacements_.c_str() + begin;
  }
  return std::nullopt;
}

void Charsmap::operator()(Editor& editor) const {
  const std::string_view text = editor.text();
  const auto rewrite = [&](std::size_t begin, std::size_t end) {
    const auto replacement = find(text.substr(begin, end - begin));
    if (replacement) editor.replace(begin, end, *replacement);
    return replacement.has_value();
  };
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = begin + 1;
    const bool ascii = ((text[begin] | (end < text.size() ? text[end] : 0)) & 0x80) == 0;
    if (ascii && ascii_stays_[text[begin]]) continue;
    end = grapheme_end(text, begin);
    if (end - begin < 6 && rewrite(begin, end)) continue;
    for_each_rune(text.substr(begin, end - begin),
                  [&](Rune rune) { rewrite(begin + rune.begin, begin + rune.end); });
  }
}

}  // namespace stagepipe::tokenizing
