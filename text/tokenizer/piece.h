#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "text/tokenizer/budget.h"

namespace stagepipe::tokenizing {

// A view of a part of the text on its way to tokens.
struct Piece {
  std::string_view text;
  std::string_view marks;  // For each byte, 1 if it stems from a user's. Empty if none does.
  bool first = false;      // It starts the whole text.

  [[nodiscard]] bool from_user() const { return marks.contains('\1'); }

  [[nodiscard]] Piece part(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin),
            marks.empty() ? marks : marks.substr(begin, end - begin), first && begin == 0};
  }
};

// Changes a piece pass by pass, and keeps its marks in step. A pass that changes nothing copies
// nothing.
class Editor {
 public:
  Editor(Piece piece, Budget& budget) : piece_(piece), budget_(budget) {}
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;

  // As the last pass left it. Lent until the next one ends.
  [[nodiscard]] const Piece& piece() const { return piece_; }
  [[nodiscard]] std::string_view text() const { return piece_.text; }
  [[nodiscard]] Budget& budget() const { return budget_; }

  // Within a pass, from left to right. New bytes are a user's if any that they replace is, or
  // where they replace none, the next one.
  void replace(std::size_t begin, std::size_t end, std::string_view with);
  void end_pass();

 private:
  void copy_to(std::size_t end);

  Piece piece_;
  Budget& budget_;
  std::string text_, marks_;
  std::string next_text_, next_marks_;
  std::size_t copied_ = 0;
  bool changed_ = false;
};

// One pass, which the caller ends.
using Edit = std::function<void(Editor&)>;

}  // namespace stagepipe::tokenizing
