#include "store/files/input_files.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/printable.h"
#include "base/words.h"
#include "model/tensor_proto.h"
#include "store/arrays/npy.h"
#include "store/arrays/npz.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kinds = "a .npz, .npy or .json file, or a folder with input_0.pb";

std::string extension_of(const fs::path& path) { return lowercase(path.extension().string()); }

fs::path data_set_file(const fs::path& folder, std::size_t index) {
  return folder / fmt::format("input_{}.pb", index);
}

std::optional<InputFile> as_request(const fs::path& path) {
  std::error_code unreadable;
  if (fs::is_directory(path, unreadable)) {
    const bool is_data_set = fs::exists(data_set_file(path, 0), unreadable) ||
                             fs::exists(path / "output_0.pb", unreadable);
    if (!is_data_set) return std::nullopt;
    return InputFile{
        path, (fs::absolute(path) / "").lexically_normal().parent_path().filename().string()};
  }
  const std::string extension = extension_of(path);
  if (extension != ".npz" && extension != ".npy" && extension != ".json") return std::nullopt;
  return InputFile{path, path.stem().string()};
}

std::vector<InputFile> requests_in(const fs::path& folder) {
  std::vector<InputFile> files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().filename().string().starts_with('.')) continue;  // Such as macOS's "._a.npz".
    if (std::optional<InputFile> file = as_request(entry.path())) files.push_back(*std::move(file));
  }
  if (error)
    fail(ErrorKind::invalid, "cannot read {}: {}", quote(folder.string()), error.message());
  if (files.empty())
    fail(ErrorKind::invalid, "{} holds no input: each is {}", quote(folder.string()), kinds);
  // 2 comes before 10, which matters where they are the steps of a sequence.
  std::ranges::sort(files, [](const InputFile& one, const InputFile& other) {
    return strverscmp(one.path.c_str(), other.path.c_str()) < 0;
  });
  return files;
}

Buffer read_file(const fs::path& path, Pool& pool) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error) fail(ErrorKind::invalid, "it cannot be read: {}", error.message());
  Buffer bytes = pool.allocate(size);
  if (!std::ifstream(path, std::ios::binary)
           .read(bytes.as<char>().data(), static_cast<std::streamsize>(size))) {
    fail(ErrorKind::invalid, "it cannot be read: {}", errno_text());
  }
  return bytes;
}

NamedValues read_arrays(const fs::path& path, const Signature& signature, Pool& pool,
                        JsonReader read_json) {
  if (fs::is_directory(path)) {
    NamedValues tensors;
    for (std::size_t index = 0; fs::exists(data_set_file(path, index)); ++index) {
      const fs::path file = data_set_file(path, index);
      const Signature::Port port =
          index < signature.inputs.size() ? signature.inputs[index] : Signature::Port();
      try {
        tensors.append_range(
            decode_test_data(read_file(file, pool).text(), port.name, port.type.kind, pool));
      } catch (const Error& error) {
        throw error.at(file.filename().string());
      }
    }
    return tensors;
  }
  if (extension_of(path) == ".npz") return read_npz(path, pool);
  if (extension_of(path) == ".json") return read_json(read_file(path, pool), signature, pool);
  if (signature.inputs.size() != 1) {
    fail(ErrorKind::invalid,
         "a .npy file is one array, but the model has {}; save them by name in a .npz",
         count_of(signature.inputs.size(), "input"));
  }
  return {{"", decode_npy(read_file(path, pool), pool)}};
}

}  // namespace

std::vector<InputFile> find_input_files(const std::vector<fs::path>& paths) {
  std::vector<InputFile> files;
  for (const fs::path& path : paths) {
    std::error_code error;
    if (!fs::exists(path, error))
      fail(ErrorKind::invalid, "input {} does not exist", quote(path.string()));
    if (std::optional<InputFile> file = as_request(path)) {
      files.push_back(*std::move(file));
    } else if (fs::is_directory(path)) {
      files.append_range(requests_in(path));
    } else {
      fail(ErrorKind::invalid, "input {} is not {}", quote(path.string()), kinds);
    }
  }
  return files;
}

std::vector<fs::path> paths_of(const InputFile& file) {
  std::error_code missing;
  if (!fs::is_directory(file.path, missing)) return {file.path};
  std::vector<fs::path> paths;
  while (fs::exists(data_set_file(file.path, paths.size()), missing))
    paths.push_back(data_set_file(file.path, paths.size()));
  return paths;
}

NamedValues read_input_file(const InputFile& file, const Signature& signature, Pool& pool,
                            JsonReader read_json) {
  NamedValues arrays = read_arrays(file.path, signature, pool, read_json);
  for (std::size_t i = 0; i < std::min(arrays.size(), signature.inputs.size()); ++i) {
    std::string& name = arrays[i].name;
    const bool unnamed =
        name.empty() || (name == fmt::format("arr_{}", i) &&
                         !std::ranges::contains(signature.inputs, name, &Signature::Port::name));
    if (unnamed) name = signature.inputs[i].name;
  }
  return arrays;
}

}  // namespace stagepipe
