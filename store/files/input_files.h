#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graph/signature.h"

namespace stagepipe {

// One request: a .npz, .npy or KServe .json file, or an ONNX test data set's folder.
struct InputFile {
  std::filesystem::path path;
  std::string stem;
};

// A path that is any other folder stands for the requests directly in it, in order of name.
// Throws `invalid` if a path is missing, of another kind, or holds no request.
[[nodiscard]] std::vector<InputFile> find_input_files(
    const std::vector<std::filesystem::path>& paths);

// The file itself, or those of a test data set.
[[nodiscard]] std::vector<std::filesystem::path> paths_of(const InputFile& file);

// JSON is a protocol's to read.
using JsonReader = NamedValues (*)(const Buffer& json, const Signature& signature, Pool& pool);

// Arrays without names (.npy, `arr_0`, `input_0.pb`) go to the model's inputs in order.
[[nodiscard]] NamedValues read_input_file(const InputFile& file, const Signature& signature,
                                          Pool& pool, JsonReader read_json);

}  // namespace stagepipe
