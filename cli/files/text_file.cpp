#include "cli/files/text_file.h"

#include "runtime/error.h"
#include "runtime/system/watched_file.h"
#include "runtime/text/byte_size.h"
#include "runtime/text/printable.h"

namespace stagepipe {

std::string read_text_file(const std::filesystem::path& path) {
  const WatchedFile file(path);
  if (file.size() > 256_MiB)
    fail(ErrorKind::invalid, "{} is too large to be the text file that is wanted",
         quote(path.string()));
  std::string text = file.read(0, file.size());
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail(ErrorKind::invalid, "{} is UTF-16; save it as UTF-8", quote(path.string()));
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

}  // namespace stagepipe
