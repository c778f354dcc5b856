#pragma once

#include <string>

#include "tensor/value.h"

// NumPy's .npy format.
namespace stagepipe {

// Takes either byte order, Fortran order, and fixed-width strings; never a pickle.
// May share `file`'s bytes. Throws `invalid`.
[[nodiscard]] Value decode_npy(const Buffer& file, Pool& pool);

// A file is its header and then its data.
struct Npy {
  std::string header;
  Buffer data;
};

// For the types that NumPy lacks: BF16 becomes float32, and 8-bit floats their bits as uint8.
// Strings become Unicode if they are UTF-8, and bytes otherwise.
[[nodiscard]] Npy encode_npy(const Value& value);

}  // namespace stagepipe
