#pragma once

#include "server/http/message.h"
#include "tensor/pool.h"

namespace stagepipe {

enum class Coding : std::uint8_t { identity, gzip, deflate };

// Of a Content-Encoding. Throws `unsupported`.
[[nodiscard]] Coding coding_named(std::string_view name);

// What an Accept-Encoding likes best, and of equals the first.
[[nodiscard]] Coding preferred_coding(std::string_view accepted);

// Throws `invalid`; `does_not_fit` past `max_bytes`; and std::bad_alloc if the pool has no room.
[[nodiscard]] Buffer decompress(const Buffer& body, Coding coding, std::uint64_t max_bytes,
                                Pool& pool);

// As the client takes it, so a large reply needs little memory.
[[nodiscard]] HttpReply compress(HttpReply reply, Coding coding);

}  // namespace stagepipe
