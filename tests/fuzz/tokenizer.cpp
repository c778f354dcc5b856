#include "text/tokenizer/tokenizer.h"

#include <algorithm>

#include <simdjson.h>

#include "base/error.h"
#include "text/stop_strings.h"
#include "text/tokenizer/detokenizer.h"

namespace stagepipe {
namespace {

void check_stream(const Tokenizer& tokenizer, std::span<const Token> tokens,
                  const std::string& stop) {
  const std::string whole = tokenizer.decode(tokens, false);
  Detokenizer detokenizer(tokenizer, {}, false);
  StopStrings stops({&stop, 1});
  std::string joined;
  const auto take = [&](const std::string& piece) {
    check_invariant(simdjson::validate_utf8(piece));
    joined += stops.add(piece);
  };
  for (const Token token : tokens) take(detokenizer.add(token));
  take(detokenizer.finish());
  check_invariant(joined + stops.finish() ==
                  whole.substr(0, stop.empty() ? whole.size() : whole.find(stop)));
}

// A NUL ends the file. What follows is a text, and also a token for each byte.
void use_tokenizer(std::string_view bytes) {
  const std::size_t end = std::min(bytes.find('\0'), bytes.size());
  const Tokenizer tokenizer(bytes.substr(0, end));
  const std::string text(bytes.substr(std::min(end + 1, bytes.size())));

  if (simdjson::validate_utf8(text)) {
    const std::vector<Token> tokens = tokenizer.encode(text, false).tokens;
    check_invariant(tokenizer.encode_prompt({text, std::vector(text.size(), false)}) == tokens);
    for (const Token token : tokenizer.encode_prompt({text, std::vector(text.size(), true)}))
      check_invariant(!tokenizer.is_special(token));
    check_stream(tokenizer, tokens, text.substr(text.size() / 2, 3));
  }
  std::vector<Token> tokens;
  for (const unsigned char byte : text) tokens.push_back(byte % std::max(tokenizer.size(), 1UZ));
  for (const Token token : tokens) std::ignore = tokenizer.bytes_of(token);
  check_stream(tokenizer, tokens, "");
  std::ignore = tokenizer.encode_pair(text, text);
}

}  // namespace

}  // namespace stagepipe

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    stagepipe::use_tokenizer({reinterpret_cast<const char*>(data), size});
  } catch (const stagepipe::Error&) {
    return 0;  // A clear error is a right answer.
  }
  return 0;
}
