#include "base/build_id.h"

#include <cstring>
#include <span>
#include <string_view>

#include <dlfcn.h>
#include <elf.h>
#include <link.h>

#include "base/sha256.h"

namespace stagepipe {
namespace {

void add_notes(std::string_view notes, Sha256& hash) {
  const auto padded = [](std::size_t bytes) { return (bytes + 3) / 4 * 4; };
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const std::string_view whole =
        notes.substr(0, sizeof note + padded(note.n_namesz) + padded(note.n_descsz));
    if (note.n_type == NT_GNU_BUILD_ID) hash.add(whole);
    notes.remove_prefix(whole.size());
  }
}

int add_object(dl_phdr_info* object, std::size_t /*size*/, void* hash) {
  const std::string_view name = object->dlpi_name;
  if (!name.contains("/libstagepipe.so") && !name.contains("/libstagepipe_engine.so")) return 0;
  for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    add_notes({reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr), segment.p_memsz},
              *static_cast<Sha256*>(hash));
  }
  return 0;
}

}  // namespace

std::filesystem::path installation() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&add_object), &library);
  return std::filesystem::canonical(library.dli_fname).parent_path().parent_path();
}

std::string build_id() {
  Sha256 hash;
  dl_iterate_phdr(add_object, &hash);
  return hash.finish().substr(0, 12);
}

}  // namespace stagepipe
