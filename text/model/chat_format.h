#pragma once

#include "text/model/config_files.h"
#include "text/reply_reader.h"
#include "text/template/chat_template.h"

namespace stagepipe {

// How a model's conversations are written out: its templates, and the tokens that they name.
class ChatFormat {
 public:
  struct Prompt {
    MarkedText text;
    ReplyFormat reply;
  };

  // Throws if there is no template, or as ChatTemplate does.
  explicit ChatFormat(ConfigFiles& files);

  // `variables` has `messages`, and perhaps `tools` and more. Throws as ChatTemplate::render does,
  // and `unsupported` if the template would leave tools out.
  [[nodiscard]] Prompt render(const boost::json::object& variables) const;

  [[nodiscard]] bool reads(std::string_view variable) const {
    return usual_.parsed.reads(variable);
  }

 private:
  struct Template {
    std::string source;
    ChatTemplate parsed{source};
  };

  Template usual_;
  std::optional<Template> for_tools_;
  boost::json::object trusted_{{"add_generation_prompt", true}};
};

}  // namespace stagepipe
