#include "store/arrays/npz.h"

#include <array>
#include <deque>
#include <memory>

#include <zip.h>

#include "base/atomic_file.h"
#include "base/printable.h"
#include "store/arrays/npy.h"

namespace stagepipe {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

constexpr std::string_view suffix = ".npy";

Buffer read_entry(zip_t* archive, const zip_stat_t& entry, Pool& pool) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (!file) fail(ErrorKind::invalid, "it cannot be unpacked: {}", zip_strerror(archive));
  Buffer bytes = pool.allocate(entry.size);
  std::size_t done = 0;
  zip_int64_t got = 1;
  while (got > 0 && done < bytes.size()) {
    got = zip_fread(file.get(), bytes.data() + done, bytes.size() - done);
    done += std::max<zip_int64_t>(got, 0);
  }
  char extra = 0;  // Reading past the end is what checks the CRC.
  if (done < bytes.size() || zip_fread(file.get(), &extra, 1) != 0) {
    fail(ErrorKind::invalid, "it is damaged: {}", zip_file_strerror(file.get()));
  }
  return bytes;
}

// Lets libzip write a new archive into an AtomicFile. Its own file source does not sync, and leaves
// a partial file behind when it is killed.
struct Destination {
  AtomicFile& file;
  std::optional<Error> error;

  static zip_int64_t call(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& destination = *static_cast<Destination*>(self);
    try {
      return destination.obey(data, length, command);
    } catch (const Error& thrown) {
      destination.error = thrown;
      return -1;
    }
  }

  zip_int64_t obey(void* data, zip_uint64_t length, zip_source_cmd_t command) const {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_WRITE:
        file.write({static_cast<const char*>(data), length});
        return static_cast<zip_int64_t>(length);
      case ZIP_SOURCE_SEEK_WRITE: {
        const auto& seek = *static_cast<const zip_source_args_seek_t*>(data);
        return lseek(file.descriptor(), seek.offset, seek.whence) < 0 ? -1 : 0;
      }
      case ZIP_SOURCE_TELL_WRITE:
        return lseek(file.descriptor(), 0, SEEK_CUR);
      case ZIP_SOURCE_ERROR:
        static_cast<int*>(data)[0] = ZIP_ER_WRITE;
        static_cast<int*>(data)[1] = 0;
        return 2 * sizeof(int);
      default:
        return 0;  // There is nothing to read, and AtomicFile does the rest.
    }
  }
};

bool add_entry(zip_t* archive, const std::string& name, Npy& npy) {
  const std::array<zip_buffer_fragment_t, 2> fragments{
      {{reinterpret_cast<zip_uint8_t*>(npy.header.data()), npy.header.size()},
       {npy.data.as<zip_uint8_t>().data(), npy.data.size()}}};
  zip_source_t* source =
      zip_source_buffer_fragment(archive, fragments.data(), npy.data.size() > 0 ? 2 : 1, 0);
  const zip_int64_t index =
      zip_file_add(archive, (name + std::string(suffix)).c_str(), source, ZIP_FL_ENC_GUESS);
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0;
}

}  // namespace

NamedValues read_npz(const std::filesystem::path& path, Pool& pool) {
  int code = 0;
  const Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (!archive && code == ZIP_ER_OPEN)
    fail(ErrorKind::invalid, "it cannot be opened: {}", errno_text());
  if (!archive) fail(ErrorKind::invalid, "it is not a .npz archive, or is truncated");
  NamedValues arrays;
  zip_stat_t entry;
  for (zip_uint64_t index = 0; zip_stat_index(archive.get(), index, 0, &entry) == 0; ++index) {
    std::string name = entry.name;
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    try {
      arrays.push_back({name, decode_npy(read_entry(archive.get(), entry, pool), pool)});
    } catch (const Error& error) {
      throw error.at("array " + quote(name));
    }
  }
  return arrays;
}

std::string read_npz_comment(const std::filesystem::path& path) {
  const Archive archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  const char* comment = archive ? zip_get_archive_comment(archive.get(), nullptr, 0) : nullptr;
  return comment != nullptr ? comment : "";
}

void write_npz(const std::filesystem::path& path, const NamedValues& arrays,
               std::string_view comment) {
  AtomicFile file(path);
  Destination destination{.file = file};
  std::deque<Npy> entries;  // libzip reads them only as it closes.
  zip_source_t* source = zip_source_function_create(Destination::call, &destination, nullptr);
  Archive archive(zip_open_from_source(source, ZIP_TRUNCATE, nullptr), zip_discard);
  check_invariant(archive != nullptr);
  bool written = zip_set_archive_comment(archive.get(), comment.data(),
                                         static_cast<zip_uint16_t>(comment.size())) == 0;
  for (const auto& [name, value] : arrays) {
    if (name.contains('\0'))
      fail(ErrorKind::unsupported, "a .npz file cannot hold the name {}; use `serve`", quote(name));
    written = written && add_entry(archive.get(), name, entries.emplace_back(encode_npy(value)));
  }
  if (!written || zip_close(archive.get()) != 0) {
    throw destination.error.value_or(Error(
        ErrorKind::failed,
        fmt::format("cannot write {}: {}", quote(path.string()), zip_strerror(archive.get()))));
  }
  std::ignore = archive.release();  // zip_close has freed it.
  file.commit();
}

}  // namespace stagepipe
