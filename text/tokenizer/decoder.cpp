#include "text/tokenizer/decoder.h"

#include <algorithm>
#include <utility>

#include <boost/algorithm/string/replace.hpp>

#include "base/error.h"
#include "base/printable.h"
#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe::tokenizing {
namespace {

using Place = Decoder::Place;
using Texts = Decoder::Texts;

constexpr std::string_view replacement_character = "\uFFFD";

// Calls `change(text, first)` for each token.
template <class Change>
Decoder::Stage for_each_token(Change change) {
  return [change = std::move(change), first = true](Texts& texts, Place place) mutable {
    for (std::string& text : texts)
      change(text, std::exchange(first, false) && place != Place::alone);
  };
}

// Each longest run of bytes that might have begun a character becomes one U+FFFD.
struct ByteLevelStage {
  std::string unfinished;

  void operator()(Texts& texts, Place place) {
    std::string bytes = std::exchange(unfinished, {});
    for (const std::string& text : texts) bytes += from_byte_alphabet(text).value_or(text);
    texts.resize(1);
    std::string& text = texts.front();
    text = place == Place::alone ? std::exchange(bytes, {}) : "";
    for (std::string_view rest = bytes; !rest.empty();) {
      const std::size_t valid = valid_length(rest);
      text += rest.substr(0, valid);
      rest.remove_prefix(valid);
      const std::size_t begun = unfinished_length(rest);
      if (begun == rest.size() && (rest.empty() || place != Place::end)) {
        unfinished = rest;
        break;
      }
      text += replacement_character;
      rest.remove_prefix(std::max(begun, 1UZ));
    }
  }
};

// A run of byte tokens is one token if all of it is UTF-8, and otherwise a U+FFFD for each. So it
// is held back until it ends or goes wrong.
struct ByteFallbackStage {
  std::string whole;
  std::string unfinished;
  bool broken = false;

  void operator()(Texts& texts, Place place) {
    for (std::string& text : std::exchange(texts, {})) {
      if (const auto byte = from_byte_token(text); !byte) {
        end_run(texts);
        texts.push_back(std::move(text));
      } else if (place == Place::alone) {
        texts.emplace_back(1, *byte);
      } else {
        add(*byte, texts);
      }
    }
    if (place == Place::end) end_run(texts);
    if (place != Place::prompt) return;
    release(texts);
    broken = false;
  }

  void add(char byte, Texts& texts) {
    unfinished += byte;
    if (!broken && valid_length(unfinished) > 0) {
      whole += std::exchange(unfinished, {});
    } else if (broken || unfinished_length(unfinished) < unfinished.size()) {
      spoil(texts);
    }
  }

  void spoil(Texts& texts) {
    texts.insert(texts.end(), whole.size() + unfinished.size(), std::string(replacement_character));
    *this = {.broken = true};
  }

  void release(Texts& texts) {
    if (!whole.empty()) texts.push_back(std::exchange(whole, {}));
  }

  void end_run(Texts& texts) {
    if (!unfinished.empty()) spoil(texts);
    release(texts);
    broken = false;
  }
};

// Takes up to `start` copies of a character off the front of a token, and `stop` off its end.
struct StripStage {
  std::string character;
  std::size_t start;
  std::size_t stop;
  bool fused;
  std::size_t stripped = 0;
  std::string held;

  void operator()(Texts& texts, Place place) {
    if (fused && place == Place::alone) return;
    for (std::string& text : texts) {
      if (!fused) stripped = 0;
      std::string_view rest = text.insert(0, held);
      for (; stripped < start && rest.starts_with(character); ++stripped)
        rest.remove_prefix(character.size());
      if (!rest.empty()) stripped = start;
      const std::string_view with_end = rest;
      for (std::size_t count = 0; count < stop && rest.ends_with(character); ++count)
        rest.remove_suffix(character.size());
      if (fused) held = with_end.substr(rest.size());
      text = std::string(rest);
    }
  }
};

struct ReplaceStage {
  Pattern pattern;
  std::string with;

  void operator()(Texts& texts, Place /*place*/) const {
    std::size_t bytes = 0;
    for (const std::string& text : texts) bytes += text.size();
    Budget budget(bytes);
    for (std::string& text : texts) {
      // Only a token on its own can be a part of a character.
      if (valid_length(text) < text.size()) continue;
      std::string result;
      std::size_t done = 0;
      pattern.find_all(text, budget, [&](std::size_t begin, std::size_t end) {
        result.append(text, done, begin - done).append(with);
        done = end;
        budget.check_size(bytes += with.size());
      });
      text = result.append(text, done);
    }
  }
};

Decoder::Stage metaspace_stage(const Setting& step) {
  const bool prepended =
      step["prepend_scheme"].text_or("always") != "never" && step["add_prefix_space"].flag_or(true);
  return for_each_token([=, mark = step["replacement"].character()](std::string& text, bool first) {
    boost::replace_all(text, mark, first && prepended ? "" : " ");
  });
}

Decoder::Stage word_piece_stage(const std::string& prefix, bool cleans) {
  static constexpr auto cleanups =
      std::to_array<std::pair<std::string_view, std::string_view>>({{" .", "."},
                                                                    {" ?", "?"},
                                                                    {" !", "!"},
                                                                    {" ,", ","},
                                                                    {" ' ", "'"},
                                                                    {" n't", "n't"},
                                                                    {" 'm", "'m"},
                                                                    {" do not", " don't"},
                                                                    {" 's", "'s"},
                                                                    {" 've", "'ve"},
                                                                    {" 're", "'re"}});
  return for_each_token([=](std::string& text, bool first) {
    if (!first) text = text.starts_with(prefix) ? text.substr(prefix.size()) : " " + text;
    if (!cleans) return;
    for (const auto& [from, to] : cleanups) boost::replace_all(text, from, to);
  });
}

}  // namespace

Decoder::Decoder(const Setting& setting, bool byte_level) {
  if (!setting && byte_level) {
    stages_.emplace_back(ByteLevelStage());
  } else if (!setting) {
    stages_.push_back(for_each_token([](std::string& text, bool first) {
      if (!first) text.insert(0, " ");
    }));
  }
  for (const Setting& step : setting.steps("decoders")) add(step);
}

void Decoder::add(const Setting& step) {
  const std::string_view type = step["type"].text();
  bool needs_tokens = true;  // Otherwise it can work on fused text as that arrives.
  if (type == "Fuse") {
    fused_ = true;
    return;
  }
  if (type == "ByteLevel") {
    stages_.emplace_back(ByteLevelStage());
  } else if (type == "ByteFallback") {
    stages_.emplace_back(ByteFallbackStage());
  } else if (type == "Metaspace") {
    stages_.push_back(metaspace_stage(step));
  } else if (type == "WordPiece") {
    stages_.push_back(
        word_piece_stage(step["prefix"].text_or("##"), step["cleanup"].flag_or(true)));
  } else if (type == "Strip") {
    stages_.emplace_back(StripStage{step["content"].character(), step["start"].count(),
                                    step["stop"].count(max_spelling_bytes), fused_});
    needs_tokens = false;
  } else if (type == "Replace") {
    const Pattern pattern(step["pattern"]);
    stages_.emplace_back(ReplaceStage{pattern, std::string(step["content"].text())});
    needs_tokens = pattern.is_regex() || !is_one_character(pattern.source());
  } else {
    step.refuse();
  }
  if (fused_ && needs_tokens)
    fail(ErrorKind::unsupported, "this decoder {} is not supported after tokens are fused",
         quote(type));
  fused_ |= type == "ByteLevel";
}

std::string Decoder::run(Texts spellings, Place place) {
  const auto size = [&] {
    std::size_t bytes = 0;
    for (const std::string& text : spellings) bytes += text.size() + 1;
    return bytes;
  };
  taken_ += size();
  for (Stage& stage : stages_) {
    stage(spellings, place);
    if (size() > growth_slack + max_growth * taken_)
      fail(ErrorKind::does_not_fit, "the tokenizer's decoder makes these tokens too long");
  }
  std::string result;
  for (const std::string& text : spellings) result += text;
  return result;
}

}  // namespace stagepipe::tokenizing
