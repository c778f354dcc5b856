#include "base/text_file.h"

#include <array>

#include <fcntl.h>

#include "base/byte_size.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/utf8.h"

namespace stagepipe {

std::string read_text_file(const std::filesystem::path& path) {
  constexpr std::size_t max_bytes = 256_MiB;
  const std::string name = quote(path.string());
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail(ErrorKind::invalid, "cannot open {}: {}", name, errno_text());
  std::string text;
  std::array<char, 65536> piece{};
  for (ssize_t got = 0; (got = read(file.get(), piece.data(), piece.size())) != 0;) {
    if (got < 0 && errno == EISDIR)
      fail(ErrorKind::invalid, "{} is a folder; name the file inside it", name);
    if (got < 0 && errno != EINTR)
      fail(ErrorKind::invalid, "cannot read {}: {}", name, errno_text());
    text.append(piece.data(), std::max<ssize_t>(got, 0));
    if (text.size() > max_bytes)
      fail(ErrorKind::invalid, "{} is too large to be the text file that is wanted", name);
  }
  return std::string(without_bom(text, name));
}

}  // namespace stagepipe
