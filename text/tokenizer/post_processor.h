#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "text/tokenizer/setting.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/vocabulary.h"

namespace stagepipe::tokenizing {

// The file's "post_processor": the special tokens around one text or two, and the type ids.
class PostProcessor {
 public:
  explicit PostProcessor(const Setting& setting);

  [[nodiscard]] Encoding join(std::span<const std::vector<Id>> texts, bool add_special) const;

 private:
  struct Item {
    std::optional<std::size_t> text;  // Which one, unless this is a special token.
    Id token = 0;
    Token type_id = 0;
  };
  using Template = std::vector<Item>;

  static Template read_template(const Setting& step, std::string_view key, std::size_t texts);

  Template single_{{.text = 0}};
  Template pair_{{.text = 0}, {.text = 1, .type_id = 1}};
};

}  // namespace stagepipe::tokenizing
