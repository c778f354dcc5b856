#pragma once

#include <filesystem>

#include "tensor/value.h"

// NumPy's .npz format: a zip archive of .npy files.
namespace stagepipe {

// Compressed or not. Throws `invalid`.
[[nodiscard]] NamedValues read_npz(const std::filesystem::path& path, Pool& pool);

// Uncompressed. The file appears whole, or not at all.
void write_npz(const std::filesystem::path& path, const NamedValues& arrays,
               std::string_view comment = "");

// Empty if it has none, or is not a whole archive.
[[nodiscard]] std::string read_npz_comment(const std::filesystem::path& path);

}  // namespace stagepipe
