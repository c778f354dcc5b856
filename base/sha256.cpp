#include "base/sha256.h"

#include <array>

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "base/byte_size.h"
#include "base/watched_file.h"

namespace stagepipe {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  EVP_DigestInit(static_cast<EVP_MD_CTX*>(context_.get()), EVP_sha256());
}

void Sha256::add(std::string_view bytes) {
  EVP_DigestUpdate(static_cast<EVP_MD_CTX*>(context_.get()), bytes.data(), bytes.size());
}

std::string Sha256::finish() {
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal(static_cast<EVP_MD_CTX*>(context_.get()), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string Sha256::of_file(const std::filesystem::path& path) {
  const WatchedFile file(path);
  Sha256 hash;
  for (std::uint64_t offset = 0; offset < file.size(); offset += 1_MiB)
    hash.add(file.read(offset, 1_MiB));
  return hash.finish();
}

}  // namespace stagepipe
