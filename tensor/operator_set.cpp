#include "tensor/operator_set.h"

#include <algorithm>

#include <dlfcn.h>

#include "base/error.h"
#include "base/printable.h"
#include "base/sha256.h"

namespace stagepipe {

void OperatorSet::add(Operator added) {
  if (added.type.empty() || added.opset < 1 || !added.infer || !added.compute) {
    fail(ErrorKind::invalid, "operator {} needs a type, an opset of 1 or more, infer and compute",
         quote(added.type));
  }
  if (added.domain == "ai.onnx") added.domain.clear();
  std::erase_if(operators_, [&](const Operator& other) {
    return other.domain == added.domain && other.type == added.type && other.opset == added.opset;
  });
  operators_.push_back(std::move(added));
}

void OperatorSet::remove_domains(std::initializer_list<std::string_view> domains) {
  std::erase_if(operators_,
                [&](const Operator& each) { return std::ranges::contains(domains, each.domain); });
}

void OperatorSet::load_library(const std::filesystem::path& path, const std::string& sha256) {
  Library library{.path = std::filesystem::absolute(path), .sha256 = Sha256::of_file(path)};
  const std::string name = quote(library.path.string());
  if (!sha256.empty() && library.sha256 != sha256) {
    fail(ErrorKind::invalid,
         "{} is another version than the planner's; copy the same file to every host", name);
  }
  if (std::ranges::contains(libraries_, library.sha256, &Library::sha256)) return;
  void* handle = dlopen(library.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(ErrorKind::invalid, "cannot load {}: {}", name, printable(dlerror()));
  if (void* entry = dlsym(handle, "stagepipe_operators_v1")) {
    std::vector<Operator> added;
    try {
      reinterpret_cast<decltype(&stagepipe_operators_v1)>(entry)(added);
      for (Operator& each : added) add(std::move(each));
    } catch (const std::exception& exception) {
      throw Error(ErrorKind::invalid, to_error(exception).what()).at(name);
    }
  } else if (dlsym(handle, "RegisterCustomOps") != nullptr) {
    library.is_for_ort = true;
  } else {
    fail(ErrorKind::invalid,
         "{} is not an operator library: it defines neither stagepipe_operators_v1 nor "
         "RegisterCustomOps",
         name);
  }
  libraries_.push_back(std::move(library));
}

const Operator* OperatorSet::find(std::string_view domain, std::string_view type,
                                  std::int64_t opset) const {
  if (domain == "ai.onnx") domain = "";
  const Operator* best = nullptr;
  for (const Operator& each : operators_) {
    if (each.domain != domain || each.type != type || each.opset > opset) continue;
    if (best == nullptr || each.opset > best->opset) best = &each;
  }
  return best;
}

Operators load_operators(const std::vector<std::filesystem::path>& libraries) {
  auto operators = std::make_shared<OperatorSet>();
  try {
    for (const std::filesystem::path& library : libraries) operators->load_library(library);
  } catch (const Error& error) {
    throw error.at("--op-library");
  }
  return operators;
}

}  // namespace stagepipe
