#include "text/tokenizer/normalizer.h"

#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe::tokenizing {
namespace {

Edit to_normal_form(bool compatible, bool composed) {
  // No form changes ASCII, or joins it to what comes before: each run of the rest stands alone,
  // with the character before it.
  return [=](Editor& editor) {
    const std::string_view text = editor.text();
    for (std::size_t end = 0; end < text.size();) {
      const std::size_t run = skip(text, end, [](char32_t code) { return code < 0x80; });
      if (run == text.size()) break;
      const std::size_t begin = run == 0 ? 0 : run - 1;
      end = skip(text, run, [](char32_t code) { return code >= 0x80; });
      editor.replace(begin, end,
                     normal_form(text.substr(begin, end - begin), compatible, composed));
    }
  };
}

template <bool (*test)(char32_t)>
void drop_runes(Editor& editor) {
  for_each_rune(editor.text(), [&](Rune rune) {
    if (rune.code >= 0x80 && test(rune.code)) editor.replace(rune.begin, rune.end, "");
  });
}

void lower_case(Editor& editor) {
  for_each_rune(editor.text(), [&](Rune rune) {
    if (rune.code >= 0x80 || (rune.code >= 'A' && rune.code <= 'Z'))
      editor.replace(rune.begin, rune.end, to_lower(rune.code));
  });
}

void clean_for_bert(Editor& editor) {
  for_each_rune(editor.text(), [&](Rune rune) {
    if (rune.code >= ' ' && rune.code <= '~') return;
    const bool control = is_bert_control(rune.code);
    if (control || is_space(rune.code)) editor.replace(rune.begin, rune.end, control ? "" : " ");
  });
}

void space_ideographs(Editor& editor) {
  for_each_rune(editor.text(), [&](Rune rune) {
    if (rune.code >= 0x80 && is_bert_ideograph(rune.code))
      editor.replace(rune.begin, rune.end, " " + to_utf8(rune.code) + " ");
  });
}

Edit strip_spaces(bool left, bool right) {
  return [=](Editor& editor) {
    const std::string_view text = editor.text();
    const std::size_t begin = left ? skip(text, 0, is_space) : 0;
    editor.replace(0, begin, "");
    if (right && begin < text.size()) editor.replace(trailing_space(text), text.size(), "");
  };
}

}  // namespace

Normalizer::Normalizer(const Setting& setting) {
  for (const Setting& step : setting.steps("normalizers")) add(step);
}

void Normalizer::add(const Setting& step) {
  const std::string_view type = step["type"].text();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    passes_.push_back(to_normal_form(type.contains('K'), type.ends_with('C')));
  } else if (type == "Lowercase") {
    passes_.emplace_back(lower_case);
  } else if (type == "StripAccents") {
    passes_.emplace_back(drop_runes<is_mark>);
  } else if (type == "Strip") {
    passes_.push_back(
        strip_spaces(step["strip_left"].flag_or(true), step["strip_right"].flag_or(true)));
  } else if (type == "Replace") {
    passes_.emplace_back([pattern = Pattern(step["pattern"]),
                          with = std::string(step["content"].text())](Editor& editor) {
      pattern.find_all(editor.text(), editor.budget(), [&](std::size_t begin, std::size_t end) {
        editor.replace(begin, end, with);
      });
    });
  } else if (type == "Prepend") {
    passes_.emplace_back([start = std::string(step["prepend"].text())](Editor& editor) {
      if (!editor.text().empty()) editor.replace(0, 0, start);
    });
  } else if (type == "Precompiled") {
    passes_.emplace_back(Charsmap(step["precompiled_charsmap"].text(max_file_bytes)));
  } else if (type == "BertNormalizer") {
    add_bert(step);
  } else {
    step.refuse();
  }
}

void Normalizer::add_bert(const Setting& step) {
  const bool lower = step["lowercase"].flag_or(true);
  if (step["clean_text"].flag_or(true)) passes_.emplace_back(clean_for_bert);
  if (step["handle_chinese_chars"].flag_or(true)) passes_.emplace_back(space_ideographs);
  if (step["strip_accents"].flag_or(lower)) {
    passes_.push_back(to_normal_form(false, false));
    passes_.emplace_back(drop_runes<is_bert_accent>);
  }
  if (lower) passes_.emplace_back(lower_case);
}

void Normalizer::apply(Editor& editor) const {
  for (const Edit& pass : passes_) {
    pass(editor);
    editor.end_pass();
  }
}

}  // namespace stagepipe::tokenizing
