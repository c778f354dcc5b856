#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace stagepipe {

[[nodiscard]] std::uint64_t resident_bytes();
[[nodiscard]] std::uint64_t peak_resident_bytes();

// The peak starts again from what is resident now.
void reset_peak_resident_bytes();

// How much of this process's mappings of `files` is not resident yet, and will be once touched.
[[nodiscard]] std::uint64_t untouched_bytes(const std::vector<std::string>& files);

// Hands the C library's free memory back to the system.
void trim_heap();

// Lets go of the code and constants of each library whose path holds `name`. What is used again
// comes back from its file.
void release_code_of(std::string_view name);

// Makes the C library map large allocations on their own from now on, so that freeing one shrinks
// the process. Without this, loading a convolutional model leaves holes as large as its weights.
void map_large_allocations();

// The bytes on the line "`key` N kB" of a /proc file; 0 if there is no such line.
[[nodiscard]] std::uint64_t read_kib_field(const std::filesystem::path& file, std::string_view key);

}  // namespace stagepipe
