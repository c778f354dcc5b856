#include "server/openai/tools.h"

namespace stagepipe {
namespace {

constexpr std::size_t max_tools = 512;

std::optional<boost::json::value> read_response_schema(Fields& fields) {
  std::optional<Fields> format = fields.object("response_format");
  if (!format) return std::nullopt;
  const std::string type = format->needed_text("type");
  std::optional<boost::json::value> schema;
  if (type == "json_object") {
    schema = boost::json::object{{"type", "object"}};
  } else if (type == "json_schema") {
    Fields wrapper(format->need("json_schema"), format->place_of("json_schema"));
    schema = Fields(wrapper.need("schema"), wrapper.place_of("schema")).members();
  } else if (type != "text") {
    format->refuse("type", " must be text, json_object or json_schema");
  }
  format->refuse_the_rest();
  return schema;
}

Fields function_in(Fields tool) {
  tool.allow_only("type", "function");
  return Fields(tool.need("function"), tool.place_of("function"));
}

std::vector<AnswerForm::Tool> read_tools(Fields& fields) {
  const boost::json::value* list = fields.find("tools");
  std::vector<AnswerForm::Tool> tools;
  if (list == nullptr) return tools;
  if (!list->is_array() || list->get_array().size() > max_tools)
    fields.refuse("tools", fmt::format(" must be a list of up to {}", max_tools));
  for (const boost::json::value& item : list->get_array()) {
    Fields function = function_in(Fields(item, fmt::format("tools[{}]", tools.size())));
    const std::optional<Fields> given = function.object("parameters");
    boost::json::object parameters =
        given ? given->members() : boost::json::object{{"additionalProperties", false}};
    parameters["type"] = "object";
    tools.push_back({function.needed_text("name"), std::move(parameters),
                     function.flag("strict").value_or(false)});
    if (tools.back().name.empty()) function.refuse("name", " is empty");
  }
  return tools;
}

}  // namespace

AnswerForm read_answer_form(Fields& fields) {
  AnswerForm form{.schema = read_response_schema(fields),
                  .tools = read_tools(fields),
                  .calls_once = fields.flag("parallel_tool_calls") == false};
  const boost::json::value* choice = fields.find("tool_choice");
  if (choice == nullptr || *choice == "auto") return form;
  if (*choice == "none") {
    form.tools.clear();
    return form;
  }
  form.must_call = true;
  if (choice->is_object()) {
    const std::string name = function_in(Fields(*choice, "tool_choice")).needed_text("name");
    std::erase_if(form.tools, [&](const AnswerForm::Tool& tool) { return tool.name != name; });
    form.calls_once = true;
  } else if (*choice != "required") {
    fields.refuse("tool_choice",
                  " must be none, auto, required, or an object that names a function");
  }
  if (form.tools.empty())
    fields.refuse("tool_choice", " asks for a function that tools does not have");
  return form;
}

void settle_reply_format(AnswerForm& form, ReplyFormat taught, const Fields& fields) {
  form.format = taught;
  if (form.tools.empty()) {
    form.format.tools = ReplyFormat::Tools::none;
  } else if (taught.tools == ReplyFormat::Tools::none) {
    if (!form.must_call) {
      fields.refuse(
          "tools",
          ": the chat template teaches calls in neither the Hermes nor the Llama format, so "
          "they cannot be read; set tool_choice to required or to a function");
    }
    form.format.tools = ReplyFormat::Tools::llama;  // Bare JSON, which the grammar brings about.
  }
}

}  // namespace stagepipe
