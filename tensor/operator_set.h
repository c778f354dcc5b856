#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "stagepipe/operator.h"

namespace stagepipe {

// The operators that a user has added. Share it as const; to change it, copy it.
class OperatorSet {
 public:
  struct Library {
    std::filesystem::path path;  // Absolute.
    std::string sha256;
    bool is_for_ort = false;  // ONNX Runtime's own kind, which it loads by itself.
  };

  // Replaces one with the same domain, type and opset. Throws `invalid`.
  void add(Operator added);

  void remove_domains(std::initializer_list<std::string_view> domains);

  // Runs the library's code, and never unloads it. Throws `invalid`; also, before it runs
  // anything, if `sha256` is given and the file has another.
  void load_library(const std::filesystem::path& path, const std::string& sha256 = "");

  // The one that serves a model which imports version `opset` of `domain`. Null if there is none.
  [[nodiscard]] const Operator* find(std::string_view domain, std::string_view type,
                                     std::int64_t opset) const;

  [[nodiscard]] const std::vector<Operator>& all() const { return operators_; }
  [[nodiscard]] const std::vector<Library>& libraries() const { return libraries_; }

 private:
  std::vector<Operator> operators_;
  std::vector<Library> libraries_;
};

using Operators = std::shared_ptr<const OperatorSet>;

[[nodiscard]] Operators load_operators(const std::vector<std::filesystem::path>& libraries);

}  // namespace stagepipe
