#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace stagepipe {

class Sha256 {
 public:
  Sha256();
  void add(std::string_view bytes);

  // 64 hexadecimal digits. Call it once.
  [[nodiscard]] std::string finish();

  [[nodiscard]] static std::string of_file(const std::filesystem::path& path);

 private:
  std::shared_ptr<void> context_;
};

}  // namespace stagepipe
