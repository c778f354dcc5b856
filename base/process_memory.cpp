#include "base/process_memory.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <span>

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/byte_size.h"

namespace stagepipe {
namespace {

// 0 for a line about anything else.
std::uint64_t field_bytes(const std::string& line, std::string_view key) {
  return line.starts_with(key) ? std::strtoull(line.c_str() + key.size(), nullptr, 10) * 1_KiB : 0;
}

}  // namespace

std::uint64_t read_kib_field(const std::filesystem::path& file, std::string_view key) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with(key)) return field_bytes(line, key);
  }
  return 0;
}

std::uint64_t resident_bytes() { return read_kib_field("/proc/self/status", "VmRSS:"); }

std::uint64_t peak_resident_bytes() { return read_kib_field("/proc/self/status", "VmHWM:"); }

std::uint64_t untouched_bytes(const std::vector<std::string>& files) {
  std::ifstream mappings("/proc/self/smaps");
  std::uint64_t untouched = 0;
  bool wanted = false;
  for (std::string line; std::getline(mappings, line);) {
    if (const bool starts_mapping = line.find('-') < line.find(' '); starts_mapping) {
      const std::size_t path = line.find('/');
      wanted = path != std::string::npos && std::ranges::contains(files, line.substr(path));
    } else if (wanted) {
      untouched += field_bytes(line, "Size:");
      untouched -= field_bytes(line, "Rss:");
    }
  }
  return untouched;
}

void reset_peak_resident_bytes() { std::ofstream("/proc/self/clear_refs") << 5; }

void trim_heap() { malloc_trim(0); }

void release_code_of(std::string_view name) {
  const auto release = [](dl_phdr_info* library, std::size_t /*size*/, void* wanted) {
    if (!std::string_view(library->dlpi_name).contains(*static_cast<std::string_view*>(wanted)))
      return 0;
    const auto page = static_cast<std::uintptr_t>(getpagesize());
    for (const ElfW(Phdr) & segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const std::uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      const std::uintptr_t begin = (start + page - 1) / page * page;
      const std::uintptr_t end = (start + segment.p_filesz) / page * page;
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0 || end <= begin) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
      madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
    }
    return 0;
  };
  dl_iterate_phdr(release, &name);
}

void map_large_allocations() { mallopt(M_MMAP_THRESHOLD, static_cast<int>(128_KiB)); }

}  // namespace stagepipe
