#include "text/tokenizer/piece.h"

#include <algorithm>

namespace stagepipe::tokenizing {

void Editor::copy_to(std::size_t end) {
  const Piece kept = piece_.part(copied_, end);
  next_text_ += kept.text;
  if (!kept.marks.empty()) next_marks_ += kept.marks;
}

void Editor::replace(std::size_t begin, std::size_t end, std::string_view with) {
  const std::string_view old = text().substr(begin, end - begin);
  if (old == with) return;
  // What stays at the start keeps its marks: a user's accent does not taint the character before.
  const std::size_t same = std::ranges::mismatch(old, with).in1 - old.begin();
  with.remove_prefix(same);
  copy_to(begin + same);
  next_text_ += with;
  if (!piece_.marks.empty())
    next_marks_.append(with.size(),
                       piece_.part(begin, std::max(end, begin + 1)).from_user() ? '\1' : '\0');
  copied_ = end;
  changed_ = true;
  budget_.check_size(next_text_.size());
}

void Editor::end_pass() {
  budget_.check_time();
  if (!changed_) return;
  copy_to(text().size());
  text_.swap(next_text_);
  marks_.swap(next_marks_);
  piece_ = {text_, marks_, piece_.first};
  next_text_.clear();
  next_marks_.clear();
  copied_ = 0;
  changed_ = false;
}

}  // namespace stagepipe::tokenizing
