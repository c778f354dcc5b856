#include "store/files/text_lines.h"

#include "base/printable.h"
#include "base/utf8.h"
#include "base/words.h"

namespace stagepipe {
namespace {

std::optional<Error> fault_in_line(std::string_view text) {
  if (!is_utf8(text) || text.contains('\0'))
    return Error(ErrorKind::invalid, "it is not UTF-8 text; save the file as UTF-8");
  if (text.contains('\r'))
    return Error(ErrorKind::invalid,
                 "it has a CR that no LF follows; save the file with LF or CRLF");
  return std::nullopt;
}

}  // namespace

TextLines::TextLines(const std::filesystem::path& path)
    : name_(quote(path.string())), file_(path, std::ios::binary) {
  if (!file_) fail(ErrorKind::invalid, "cannot open {}: {}", name_, errno_text());
}

std::optional<TextLines::Line> TextLines::next() {
  while (file_.getline(buffer_->data(), std::ssize(*buffer_)).gcount() > 0 && !file_.bad()) {
    ++count_;
    if (file_.fail()) {
      file_.clear();
      file_.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
      return Line{.number = count_,
                  .fault = Error(ErrorKind::does_not_fit,
                                 "a line may have " + format_bytes(max_line_bytes) + " at most")};
    }
    // Files that were joined have a byte order mark on later lines too.
    std::string_view text = without_bom(
        {buffer_->data(), static_cast<std::size_t>(file_.gcount() - (file_.eof() ? 0 : 1))}, name_);
    text = text.substr(0, text.find_last_not_of(" \t\r") + 1);
    if (!trim(text).empty()) return Line{count_, std::string(text), fault_in_line(text)};
  }
  if (file_.bad()) fail(ErrorKind::invalid, "cannot read {}: {}", name_, errno_text());
  return std::nullopt;
}

}  // namespace stagepipe
