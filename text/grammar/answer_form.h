#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include <boost/json/value.hpp>

#include "text/reply_reader.h"

namespace stagepipe {

// What an answer must look like.
struct AnswerForm {
  struct Tool {
    std::string name;
    boost::json::value parameters;  // A schema.
    bool is_strict = false;         // If not, and it cannot be enforced, any object will do.
  };

  [[nodiscard]] bool needs_grammar() const {
    return schema || must_call || std::ranges::any_of(tools, &Tool::is_strict) ||
           (calls_once && format.tools == ReplyFormat::Tools::hermes);
  }

  ReplyFormat format;
  std::optional<boost::json::value> schema;  // Of the content.
  std::vector<Tool> tools;
  bool must_call = false;
  bool calls_once = false;
};

}  // namespace stagepipe
