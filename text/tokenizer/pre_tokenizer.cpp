#include "text/tokenizer/pre_tokenizer.h"

#include <cstdint>
#include <cstring>
#include <utility>

#include <boost/container/small_vector.hpp>

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/gpt2_words.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe::tokenizing {
namespace {

using Next = PreTokenizer::Next;
using Step = PreTokenizer::Step;

// What becomes of a delimiter.
enum class Behavior : std::uint8_t { removed, isolated, with_previous, with_next, contiguous };

Behavior read_behavior(const Setting& setting) {
  const std::string name = setting.text_or("Isolated");
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::with_previous;
  if (name == "MergedWithNext") return Behavior::with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  setting.refuse();
}

bool joins(Behavior behavior, bool left_delimits, bool right_delimits) {
  if (left_delimits == right_delimits) return behavior == Behavior::contiguous;
  return behavior == (right_delimits ? Behavior::with_previous : Behavior::with_next);
}

// `find(text, budget, found)` gives the delimiters, or with `invert` all that is not one.
template <class Find>
Step split_at(const Find& find, Behavior behavior, bool invert = false) {
  return [=](const Piece& piece, const Next& next) {
    std::size_t word = 0;
    std::size_t done = 0;
    bool delimits = false;
    const auto end_word = [&] {
      if (!delimits || behavior != Behavior::removed) next(piece.part(word, done));
      word = done;
    };
    const auto extend = [&](std::size_t end, bool delimiter) {
      if (!joins(behavior, delimits, delimiter)) end_word();
      done = end;
      delimits = delimiter;
    };
    find(piece.text, next.budget, [&](std::size_t begin, std::size_t end) {
      if (begin > done) extend(begin, invert);
      extend(end, !invert);
    });
    if (done < piece.text.size()) extend(piece.text.size(), invert);
    end_word();
  };
}

template <class Test>
Step split_at_runes(Test test, Behavior behavior) {
  const auto find = [=](std::string_view text, Budget&, const auto& found) {
    for_each_rune(text, [&](Rune rune) {
      if (test(rune.code)) found(rune.begin, rune.end);
    });
  };
  return split_at(find, behavior);
}

// Most text has none, so it skips eight bytes at a time that are ASCII and no digit.
constexpr auto find_digits = [](std::string_view text, Budget&, const auto& found) {
  constexpr std::uint64_t ones = 0x0101010101010101U;
  for (std::size_t at = 0; at < text.size();) {
    if (std::uint64_t eight = 0; at + sizeof eight <= text.size()) {
      std::memcpy(&eight, &text[at], sizeof eight);
      const std::uint64_t digits = (eight + ones * (0x80 - '0')) & ~(eight + ones * (0x7F - '9'));
      if (((eight | digits) & ones * 0x80) == 0) {
        at += sizeof eight;
        continue;
      }
    }
    for (const std::size_t end = std::min(at + 8, text.size()); at < end;) {
      const Rune rune = rune_at(text, at);
      if (is_number(rune.code)) found(rune.begin, rune.end);
      at = rune.end;
    }
  }
};

void split_as_gpt2(const Piece& piece, const Next& next) {
  boost::container::small_vector<std::uint32_t, 256> room(piece.text.size(),
                                                          boost::container::default_init);
  const std::span ends(room.data(), find_gpt2_words(piece.text, room.data()));
  if (next.steps.empty()) return next.sink(piece, ends);
  for (std::size_t begin = 0; const std::size_t end : ends)
    next(piece.part(std::exchange(begin, end), end));
}

// Gives the runs of characters of one `kind`, without white space.
template <class Kind>
Step split_into_runs(Kind kind) {
  return [=](const Piece& piece, const Next& next) {
    const std::string_view text = piece.text;
    for (std::size_t begin = 0, end = 0; (begin = skip(text, end, is_space)) < text.size();) {
      const Rune lead = rune_at(text, begin);
      const auto run = kind(lead.code);
      end =
          skip(text, lead.end, [&](char32_t code) { return !is_space(code) && kind(code) == run; });
      next(piece.part(begin, end));
    }
  };
}

Step split_at_pattern(const Setting& step) {
  const Pattern pattern(step["pattern"]);
  const Behavior behavior = read_behavior(step["behavior"]);
  if (pattern.is_regex() && pattern.source() == gpt2_pattern && behavior == Behavior::isolated)
    return split_as_gpt2;
  const auto find = [=](std::string_view text, Budget& budget, const auto& found) {
    pattern.find_all(text, budget, std::cref(found));
  };
  return split_at(find, behavior, step["invert"].flag_or(false));
}

Step editing(Edit edit) {
  return [edit = std::move(edit)](const Piece& piece, const Next& next) {
    Editor editor(piece, next.budget);
    edit(editor);
    editor.end_pass();
    next(editor.piece());
  };
}

void prefix_space(Editor& editor) {
  if (!editor.text().starts_with(' ')) editor.replace(0, 0, " ");
}

// SentencePiece's visible space.
struct Metaspace {
  std::string mark;
  bool before_first = true;
  bool before_others = true;

  Metaspace(const Setting& replacement, const Setting& scheme) : mark(replacement.character()) {
    const std::string name = scheme.text_or("always");
    if (name != "always" && name != "first" && name != "never") scheme.refuse();
    before_first = name != "never";
    before_others = name == "always";
  }

  [[nodiscard]] bool prepends(const Editor& editor) const {
    return editor.piece().first ? before_first : before_others;
  }

  void mark_spaces(Editor& editor) const {
    const std::string_view text = editor.text();
    if (prepends(editor) && !text.starts_with(' ') && !text.starts_with(mark))
      editor.replace(0, 0, mark);
    for (std::size_t at = 0; (at = text.find(' ', at)) != std::string_view::npos; ++at)
      editor.replace(at, at + 1, mark);
  }

  // Drops all white space, and starts each word with the mark.
  void mark_words(Editor& editor) const {
    const std::string_view text = editor.text();
    for (std::size_t done = 0; done < text.size();) {
      const std::size_t word = skip(text, done, is_space);
      const bool marked = word < text.size() && !text.substr(word).starts_with(mark) &&
                          (done > 0 || prepends(editor));
      editor.replace(done, word, marked ? std::string_view(mark) : "");
      done = skip(text, word, std::not_fn(is_space));
    }
  }
};

}  // namespace

PreTokenizer::PreTokenizer(const Setting& file) {
  if (const Setting step = file["piece_normalizer"]) add_piece_normalizer(step);
  for (const Setting& step : file["pre_tokenizer"].steps("pretokenizers")) {
    if (std::exchange(byte_level_, false)) steps_.push_back(editing(spell_in_byte_alphabet));
    add(step);
  }
  byte_level_ |= file["model"]["byte_level"].flag_or(false);
}

void PreTokenizer::add_piece_normalizer(const Setting& step) {
  if (step["type"].text() == "PrefixSpace") return steps_.push_back(editing(prefix_space));
  if (step["type"].text() != "Metaspace") step.refuse();
  const std::string spaces = step["whitespace_match"].text_or("only_space");
  if (spaces != "only_space" && spaces != "any_unicode") step["whitespace_match"].refuse();
  steps_.push_back(editing(
      std::bind_front(spaces == "only_space" ? &Metaspace::mark_spaces : &Metaspace::mark_words,
                      Metaspace(step["replacement"], step["prepend"]))));
}

void PreTokenizer::add(const Setting& step) {
  const std::string_view type = step["type"].text();
  if (type == "ByteLevel") {
    if (step["add_prefix_space"].flag_or(true)) steps_.push_back(editing(prefix_space));
    if (step["use_regex"].flag_or(true)) steps_.emplace_back(split_as_gpt2);
    byte_level_ = true;
  } else if (type == "Split") {
    steps_.push_back(split_at_pattern(step));
  } else if (type == "Metaspace") {
    add_metaspace(step);
  } else if (type == "Whitespace") {
    steps_.push_back(split_into_runs(is_pattern_word));
  } else if (type == "WhitespaceSplit" || type == "BertPreTokenizer") {
    steps_.push_back(split_into_runs([](char32_t) { return true; }));
    if (type == "BertPreTokenizer")
      steps_.push_back(split_at_runes(is_punctuation, Behavior::isolated));
  } else if (type == "Punctuation") {
    // Hugging Face has current tables only for the behaviors that join nothing.
    const Behavior behavior = read_behavior(step["behavior"]);
    const bool current = behavior == Behavior::isolated || behavior == Behavior::removed;
    steps_.push_back(split_at_runes(current ? is_punctuation : is_old_punctuation, behavior));
  } else if (type == "Digits") {
    const bool each = step["individual_digits"].flag_or(false);
    steps_.push_back(split_at(find_digits, each ? Behavior::isolated : Behavior::contiguous));
  } else {
    step.refuse();
  }
}

void PreTokenizer::add_metaspace(const Setting& step) {
  Metaspace metaspace(step["replacement"], step["prepend_scheme"]);
  if (!step["add_prefix_space"].flag_or(true))
    metaspace.before_first = metaspace.before_others = false;
  steps_.push_back(editing(std::bind_front(&Metaspace::mark_spaces, metaspace)));
  const auto is_start = [mark = rune_at(metaspace.mark, 0).code](char32_t code) {
    return code == mark;
  };
  if (step["split"].flag_or(true)) steps_.push_back(split_at_runes(is_start, Behavior::with_next));
}

}  // namespace stagepipe::tokenizing
