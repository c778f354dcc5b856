#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <unistd.h>

#include "base/error.h"
#include "tensor/value.h"

namespace stagepipe {

// Matches a callable that throws an Error of this kind whose message holds `text`.
inline auto fails_with(ErrorKind kind, const std::string& text) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::kind, kind),
                     testing::Property(&Error::what, testing::HasSubstr(text))));
}

template <class Element>
Value tensor(DataType type, Shape shape, const std::vector<Element>& elements) {
  std::string bytes(reinterpret_cast<const char*>(elements.data()),
                    elements.size() * sizeof(Element));
  return {type, std::move(shape), Buffer(std::move(bytes))};
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string path = testing::TempDir() + "stagepipe-test-XXXXXX";
    check_invariant(mkdtemp(path.data()) != nullptr);
    path_ = path;
  }
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  std::filesystem::path write(const std::string& name, const std::string& content) {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << content;
    return file;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace stagepipe
