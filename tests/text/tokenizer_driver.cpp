// tokenizer_driver TOKENIZER_JSON: answers each line of JSON with one, for tests and benchmarks.
// A request is a list that starts with the name of a call. Texts in requests may be lists of bytes.

#include <ctime>
#include <fstream>
#include <iostream>
#include <sstream>

#include <fmt/ranges.h>
#include <simdjson.h>

#include "base/error.h"
#include "text/stop_strings.h"
#include "text/tokenizer/detokenizer.h"

namespace stagepipe {
namespace {

using Json = simdjson::dom::element;

std::vector<Token> numbers_in(Json list) {
  std::vector<Token> numbers;
  for (const Json item : list.get_array()) numbers.push_back(item.get_int64());
  return numbers;
}

std::string text_in(Json text) {
  if (text.is_string()) return std::string(text.get_string().value());
  std::string bytes;
  for (const Token byte : numbers_in(text)) bytes += static_cast<char>(byte);
  return bytes;
}

std::vector<std::string> texts_in(Json list) {
  std::vector<std::string> texts;
  for (const Json item : list.get_array()) texts.push_back(text_in(item));
  return texts;
}

// Leaves bytes that are not UTF-8 as they are, so that the reader fails on them.
std::string raw_json(std::string_view text) {
  std::string json = "\"";
  for (const unsigned char byte : text) {
    const bool escaped = byte < ' ' || byte == '"' || byte == '\\';
    json += escaped ? fmt::format("\\u{:04x}", byte) : std::string(1, static_cast<char>(byte));
  }
  return json + '"';
}

std::string show(const Encoding& encoding) {
  return fmt::format("[{},{}]", encoding.tokens, encoding.type_ids);
}

std::string show(const Error& error) {
  return fmt::format(R"({{"kind":{},"error":{}}})", std::to_underlying(error.kind()),
                     raw_json(error.what()));
}

// The parts are the template's and a user's in turn.
std::string prompt(const Tokenizer& tokenizer, const std::vector<std::string>& parts) {
  MarkedText marked;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    marked.text += parts[index];
    marked.from_user.resize(marked.text.size(), index % 2 == 1);
  }
  return fmt::format("{}", tokenizer.encode_prompt(marked));
}

std::string stream(Detokenizer detokenizer, const std::vector<Token>& tokens) {
  std::string json = "[";
  for (const Token token : tokens) json += raw_json(detokenizer.add(token)) + ',';
  return json + raw_json(detokenizer.finish()) + ']';
}

std::string stop(StopStrings stops, const std::vector<std::string>& pieces) {
  std::string json = "[[";
  for (const std::string& piece : pieces) json += raw_json(stops.add(piece)) + ',';
  json += raw_json(stops.finish());
  return fmt::format("{}],{}]", json, stops.stopped());
}

// Seconds of processor time, and tokens.
std::string measure(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  std::size_t tokens = 0;
  const std::clock_t start = std::clock();
  for (const std::string& text : texts) tokens += tokenizer.encode(text).tokens.size();
  return fmt::format("[{},{}]", static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC, tokens);
}

std::string answer(const Tokenizer& tokenizer, Json request) {
  const std::string call = text_in(request.at(0));
  if (call == "size") return fmt::to_string(tokenizer.size());
  const Json first = request.at(1);
  if (call == "prompt") return prompt(tokenizer, texts_in(first));
  if (call == "time") return measure(tokenizer, texts_in(first));
  if (call == "find") return fmt::to_string(tokenizer.find(text_in(first)).value_or(-1));
  if (call == "special") return fmt::to_string(tokenizer.is_special(first.get_int64()));
  if (call == "bytes") {
    const std::string bytes = tokenizer.bytes_of(first.get_int64());
    return fmt::format("{}", std::vector<unsigned char>(bytes.begin(), bytes.end()));
  }
  const Json second = request.at(2);
  if (call == "encode") return show(tokenizer.encode(text_in(first), second.get_bool()));
  if (call == "pair") return show(tokenizer.encode_pair(text_in(first), text_in(second)));
  if (call == "decode") return raw_json(tokenizer.decode(numbers_in(first), second.get_bool()));
  if (call == "stop") return stop(StopStrings(texts_in(first)), texts_in(second));
  check_invariant(call == "stream");
  return stream({tokenizer, numbers_in(first), request.at(3).get_bool()}, numbers_in(second));
}

void serve(const Tokenizer& tokenizer) {
  simdjson::dom::parser parser;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << answer(tokenizer, parser.parse(line)) << '\n';
    } catch (const Error& error) {
      std::cout << show(error) << '\n';
    }
  }
}

}  // namespace
}  // namespace stagepipe

int main(int count, char** arguments) try {
  stagepipe::check_invariant(count == 2);
  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  std::ostringstream file;
  file << std::ifstream(arguments[1]).rdbuf();
  stagepipe::serve(stagepipe::Tokenizer(file.view()));
} catch (const std::exception& exception) {
  std::cout << stagepipe::show(stagepipe::to_error(exception)) << '\n';
}
