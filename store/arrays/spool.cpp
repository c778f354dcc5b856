#include "store/arrays/spool.h"

#include <filesystem>

#include <unistd.h>

namespace stagepipe {
namespace {

void require(bool worked) {
  if (!worked)
    fail(ErrorKind::failed, "cannot use a temporary file: {}; set TMPDIR to a folder with room",
         errno_text());
}

}  // namespace

Spool::Spool() {
  std::error_code missing;
  std::string path = (std::filesystem::temp_directory_path(missing) / "stagepipe-XXXXXX").string();
  file_.reset(fdopen(mkstemp(path.data()), "w+b"));
  require(file_ != nullptr);
  unlink(path.c_str());
}

Spool::Ticket Spool::put(const NamedValues& values) {
  require(fseeko(file_.get(), size_, SEEK_SET) == 0);
  Ticket ticket;
  for (const auto& [name, value] : values) {
    const std::size_t bytes = value.bytes.size();
    require(bytes == 0 || std::fwrite(value.bytes.data(), bytes, 1, file_.get()) == 1);
    ticket.push_back(
        {.value = {name, {value.type, value.shape, {}}}, .offset = size_, .bytes = bytes});
    size_ += static_cast<std::int64_t>(bytes);
  }
  return ticket;
}

NamedValues Spool::get(const Ticket& ticket, Pool& pool) {
  NamedValues values;
  for (const Entry& entry : ticket) {
    const Buffer& bytes = values.emplace_back(entry.value).value.bytes = pool.allocate(entry.bytes);
    require(fseeko(file_.get(), entry.offset, SEEK_SET) == 0);
    require(entry.bytes == 0 || std::fread(bytes.data(), entry.bytes, 1, file_.get()) == 1);
  }
  return values;
}

}  // namespace stagepipe
