#include "text/tokenizer/post_processor.h"

#include <utility>

#include "base/error.h"
#include "base/printable.h"

namespace stagepipe::tokenizing {

PostProcessor::PostProcessor(const Setting& setting) {
  bool has_template = false;
  for (const Setting& step : setting.steps("processors")) {
    const std::string_view type = step["type"].text();
    if (type == "ByteLevel") continue;  // It changes only offsets.
    if (type == "TemplateProcessing") {
      single_ = read_template(step, "single", 1);
      pair_ = read_template(step, "pair", 2);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      const Item start{.token = static_cast<Id>(step["cls"].pair().second.count())};
      const Item end{.token = static_cast<Id>(step["sep"].pair().second.count())};
      pair_ = single_ = {start, {.text = 0}, end};
      if (type == "BertProcessing") {
        pair_.insert(pair_.end(), {{.text = 1, .type_id = 1}, {.token = end.token, .type_id = 1}});
      } else {
        pair_.insert(pair_.end(), {end, {.text = 1}, end});
      }
    } else {
      step.refuse();
    }
    if (std::exchange(has_template, true))
      fail(ErrorKind::unsupported, "{} after another template is not supported", quote(type));
  }
}

PostProcessor::Template PostProcessor::read_template(const Setting& step, std::string_view key,
                                                     std::size_t texts) {
  Template result;
  for (const Setting& entry : step[key].items(max_steps)) {
    // Format 1.0 wraps each item, and names its tokens.
    const Setting text = entry["Sequence"];
    const Setting special = entry["SpecialToken"];
    const Setting& wrapped = text ? text : special;
    const Setting& item = wrapped ? wrapped : entry;
    const Token type_id = item["type_id"] ? item["type_id"].count() : 0;
    if (const Setting name = text ? text["id"] : item["seq"]) {
      if (name.text() != "A" && (name.text() != "B" || texts == 1))
        fail(ErrorKind::invalid, "the template {} has no text {}", quote(key), quote(name.text()));
      result.push_back({.text = name.text() == "A" ? 0 : 1, .type_id = type_id});
    } else {
      const Setting tokens = special ? step["special_tokens"][special["id"].text()] : item;
      for (const Setting& id : tokens["ids"].items(max_steps))
        result.push_back({.token = static_cast<Id>(id.count()), .type_id = type_id});
    }
  }
  return result;
}

Encoding PostProcessor::join(std::span<const std::vector<Id>> texts, bool add_special) const {
  Encoding result;
  for (const Item& item : texts.size() == 1 ? single_ : pair_) {
    if (item.text) {
      result.tokens.append_range(texts[*item.text]);
    } else if (add_special) {
      result.tokens.push_back(item.token);
    }
    result.type_ids.resize(result.tokens.size(), item.type_id);
  }
  return result;
}

}  // namespace stagepipe::tokenizing
