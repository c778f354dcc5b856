#include "base/text_file.h"

#include "base/byte_size.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/utf8.h"
#include "base/watched_file.h"

namespace stagepipe {

std::string read_text_file(const std::filesystem::path& path) {
  const WatchedFile file(path);
  if (file.size() > 256_MiB)
    fail(ErrorKind::invalid, "{} is too large to be the text file that is wanted",
         quote(path.string()));
  return std::string(without_bom(file.read(0, file.size()), quote(path.string())));
}

}  // namespace stagepipe
