#pragma once

#include <limits>
#include <optional>
#include <set>

#include <boost/json/value.hpp>

#include "server/openai/errors.h"
#include "stagepipe/generation.h"

namespace stagepipe {

// At most 16 MiB, nested at most 64 deep. Throws `invalid` or `does_not_fit`.
[[nodiscard]] boost::json::value parse_request_json(std::string_view body);

// One JSON object of a request. Null counts as left out, and each getter throws a FieldError for a
// value of another type. It remembers what was asked for, so that nothing is silently ignored.
class Fields {
 public:
  // `place` is such as "tools[0].function", and empty for the request itself.
  explicit Fields(const boost::json::value& object, std::string place = "");

  [[nodiscard]] const boost::json::value* find(std::string_view key);
  [[nodiscard]] const boost::json::value& need(std::string_view key);
  [[nodiscard]] std::optional<Fields> object(std::string_view key);
  [[nodiscard]] std::optional<std::string> text(std::string_view key);
  [[nodiscard]] std::string needed_text(std::string_view key);
  [[nodiscard]] std::optional<bool> flag(std::string_view key);
  [[nodiscard]] std::optional<double> number(std::string_view key);
  [[nodiscard]] std::optional<std::int64_t> integer(
      std::string_view key, std::int64_t lowest,
      std::int64_t highest = std::numeric_limits<std::int64_t>::max());
  [[nodiscard]] Tokens tokens_in(const boost::json::value& list, std::string_view key) const;

  // For fields that change no answer; and for one of which only that value is supported.
  void skip(std::initializer_list<std::string_view> keys);
  void allow_only(std::string_view key, const boost::json::value& usual);
  void refuse_the_rest() const;

  [[nodiscard]] const boost::json::object& members() const { return *object_; }
  [[nodiscard]] std::string place_of(std::string_view key) const;
  // The message is the field's place, and then `rest`.
  [[noreturn]] void refuse(std::string_view key, std::string_view rest,
                           std::string code = "") const;

 private:
  const boost::json::object* object_;
  std::string place_;
  std::set<std::string, std::less<>> asked_;
};

// For a field that is a text, a list of tokens, or a list of either: each of those.
[[nodiscard]] std::span<const boost::json::value> texts_or_tokens(Fields& fields,
                                                                  std::string_view key,
                                                                  std::size_t most);

}  // namespace stagepipe
