#pragma once

#include <memory>
#include <string_view>

#include <boost/json/fwd.hpp>

#include "text/marked_text.h"

namespace stagepipe {

// A model's chat template, which renders as in Transformers' apply_chat_template. Threads may share
// one. The limits are in budget.h, and past one the Error is `does_not_fit`.
class ChatTemplate {
 public:
  // Throws `invalid` with the line, or `unsupported` with the name of a tag, filter, test or
  // method.
  explicit ChatTemplate(std::string_view source);

  // The members of both objects are the template's variables, and `trusted` wins. `tools` and
  // `documents` are none unless given. All that comes from a string or a key in `request` is marked
  // as a user's, except a message's `role` if it is system, developer, user, assistant or tool.
  // Throws `invalid` where Transformers would fail, with the template's own message if it has one,
  // and `unsupported` for the few uses of Python that show only as it runs.
  [[nodiscard]] MarkedText render(const boost::json::object& request,
                                  const boost::json::object& trusted) const;

  // Whether giving this variable can make a difference.
  [[nodiscard]] bool reads(std::string_view variable) const;

 private:
  struct Parsed;
  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace stagepipe
