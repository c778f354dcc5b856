#include "model/external_data.h"

#include <algorithm>

#include "base/error.h"
#include "base/printable.h"
#include "base/watched_file.h"
#include "base/words.h"
#include "model/tensor_proto.h"
#include "model/walk.h"
#include "model/wire_scan.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

constexpr const char* stride_key = "stagepipe_stride";

bool is_below(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

// Hugging Face's client also keeps blobs for all repositories, as CACHE/blobs/ab/abcd.
bool is_shared_blob(const fs::path& file, const fs::path& model_folder) {
  const fs::path store = file.parent_path().parent_path();
  std::error_code missing;
  return fs::exists(store / ".huggingface-shared-blobs", missing) &&
         is_below(model_folder, store.parent_path());
}

struct DataFile {
  fs::path path;
  std::uint64_t size = 0;
  bool still_used = false;
};

void check_range(const onnx::TensorProto& tensor, const ExternalRange& range,
                 const DataFile& file) {
  if (range.length != weight_bytes(tensor)) {
    fail(ErrorKind::invalid, "its shape needs {} bytes, but its data in {} has {}",
         weight_bytes(tensor), quote(file.path.string()), range.length);
  }
  if (range.offset > file.size || range.length > file.size - range.offset) {
    fail(ErrorKind::invalid,
         "its {} bytes at offset {} run past the end of {}, which has {}; that file is truncated "
         "or belongs to another model",
         range.length, range.offset, quote(file.path.string()), file.size);
  }
}

std::string read_whole_range(const WatchedFile& file, const fs::path& path, std::uint64_t offset,
                             std::size_t count) {
  std::string bytes = file.read(offset, count);
  if (bytes.size() < count)
    fail(ErrorKind::model_changed, "{} was truncated while in use", quote(path.string()));
  return bytes;
}

}  // namespace

// A model and its data may both be links into one folder of blobs, as in the Hugging Face cache.
// Any other way out of the model's folder would let a model read the user's files.
fs::path find_data_file(const fs::path& model, const std::string& location) {
  fs::path real_model = fs::canonical(model);
  if (location == own_file_location) return real_model;
  const fs::path relative(location);
  if (location.empty() || location.contains('\0') || relative.is_absolute() ||
      std::ranges::contains(relative, fs::path(".."))) {
    fail(ErrorKind::invalid, "its data location {} must be a path inside the model's folder",
         quote(location));
  }
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path());
  for (const fs::path& base : {folder, real_model.parent_path()}) {
    std::error_code missing;
    fs::path real = fs::canonical(base / relative, missing);
    if (missing) continue;
    if (is_below(real, folder) || is_below(real, real_model.parent_path()) ||
        is_shared_blob(real, folder))
      return real;
    fail(ErrorKind::invalid, "its data file {} is a link out of the model's folder; move {} there",
         quote(location), quote(real.string()));
  }
  fail(ErrorKind::invalid, "its data file {} is missing; put it beside the model",
       quote((folder / relative).string()));
}

std::optional<ExternalRange> external_range(const onnx::TensorProto& tensor) {
  if (tensor.data_location() != onnx::TensorProto::EXTERNAL) return std::nullopt;
  ExternalRange range;
  for (const onnx::StringStringEntryProto& entry : tensor.external_data()) {
    if (entry.key() == "location") range.location = entry.value();
    if (entry.key() == stride_key)
      range.stride = parse_number<std::uint64_t>(entry.value()).value_or(0);
    if (entry.key() != "offset" && entry.key() != "length") continue;
    const auto number = parse_number<std::uint64_t>(entry.value());
    if (!number)
      fail(ErrorKind::invalid, "its {} {} is not a byte count", entry.key(), quote(entry.value()));
    (entry.key() == "offset" ? range.offset : range.length) = *number;
  }
  if (range.length == 0) range.length = weight_bytes(tensor);
  return range;
}

void set_external_range(onnx::TensorProto& tensor, const ExternalRange& range) {
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  tensor.clear_external_data();
  const auto add = [&](const char* key, const std::string& value) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  add("location", range.location);
  add("offset", std::to_string(range.offset));
  add("length", std::to_string(range.length));
  if (range.stride > 0) add(stride_key, std::to_string(range.stride));
}

void resolve_external_data(Model& model) {
  std::map<std::string, DataFile> files;
  std::vector<std::pair<onnx::TensorProto*, ExternalRange>> large;
  for (onnx::TensorProto* tensor : all_tensors(model.proto)) {
    // A model that was loaded with its data and saved whole may say DEFAULT after that data.
    if (tensor->external_data_size() > 0 && tensor->external_data(0).value() == own_file_location) {
      tensor->set_data_location(onnx::TensorProto::EXTERNAL);
    }
    try {
      const std::optional<ExternalRange> range = external_range(*tensor);
      if (!range) continue;
      DataFile& file = files[range->location];
      if (file.path.empty()) {
        file.path = find_data_file(model.path, range->location);
        file.size = WatchedFile(file.path).size();
      }
      check_range(*tensor, *range, file);
      if (!Model::keeps_inline(*tensor)) {
        file.still_used = true;
        large.emplace_back(tensor, *range);
      } else {
        tensor->set_raw_data(WatchedFile(file.path).read(range->offset, range->length));
        tensor->clear_data_location();
        tensor->clear_external_data();
      }
    } catch (const Error& error) {
      throw error.at("weight " + quote(tensor->name()));
    }
  }

  std::erase_if(files, [](const auto& entry) { return !entry.second.still_used; });
  model.folder = fs::canonical(model.path).parent_path();
  for (const auto& [location, file] : files) {
    while (!is_below(file.path, model.folder)) model.folder = model.folder.parent_path();
  }
  std::map<std::string, std::string> renamed;
  for (const auto& [location, file] : files) {
    renamed[location] = file.path.lexically_relative(model.folder).string();
    model.files[renamed[location]] = WatchedFile(file.path).fingerprint();
  }
  for (const auto& [tensor, range] : large) {
    set_external_range(*tensor, {renamed[range.location], range.offset, range.length});
  }
}

void read_external_data(const onnx::TensorProto& tensor, const fs::path& folder,
                        const std::function<void(std::string_view)>& take) {
  const ExternalRange range = external_range(tensor).value_or(ExternalRange());
  const WatchedFile file(folder / range.location);
  const std::uint64_t piece_bytes = range.stride > 0 ? range.length / tensor.dims(0) : 4_MiB;
  for (std::uint64_t done = 0, offset = range.offset; done < range.length; done += piece_bytes) {
    const std::uint64_t wanted = std::min(piece_bytes, range.length - done);
    take(read_whole_range(file, folder / range.location, offset, wanted));
    offset += range.stride > 0 ? range.stride : piece_bytes;
  }
}

std::string read_tensor_bytes(const onnx::TensorProto& tensor, const fs::path& folder,
                              std::uint64_t offset, std::size_t count) {
  if (const std::optional<ExternalRange> range = external_range(tensor)) {
    const fs::path path = folder / range->location;
    const WatchedFile file(path);
    if (range->stride == 0) return read_whole_range(file, path, range->offset + offset, count);
    const std::uint64_t row_bytes = range->length / tensor.dims(0);
    const std::string rows =
        read_whole_range(file, path, range->offset + offset / row_bytes * range->stride,
                         (count / row_bytes - 1) * range->stride + row_bytes);
    std::string bytes;
    for (std::size_t start = 0; start < rows.size(); start += range->stride)
      bytes.append(rows, start, row_bytes);
    return bytes;
  }
  return std::string(
      value_of(tensor, *std::make_shared<Pool>()).bytes.text().substr(offset, count));
}

std::optional<onnx::TensorProto> part_of_tensor(const onnx::TensorProto& tensor,
                                                const TensorPart& part, const fs::path& folder) {
  const std::uint64_t bytes = weight_bytes(tensor);
  const std::optional<ExternalRange> whole = external_range(tensor);
  if (bytes % (part.rows * part.units) != 0 || (whole && whole->stride > 0)) return std::nullopt;
  const std::uint64_t row_bytes = bytes / part.rows;
  const std::uint64_t skipped = row_bytes / part.units * part.begin;
  const std::uint64_t kept = row_bytes / part.units * (part.end - part.begin);
  onnx::TensorProto result;
  result.set_data_type(tensor.data_type());
  result.mutable_dims()->Assign(part.dims.begin(), part.dims.end());
  check_invariant(weight_bytes(result) == kept * part.rows);
  if (whole && !Model::keeps_inline(result)) {
    set_external_range(result, {whole->location, whole->offset + skipped, kept * part.rows,
                                part.rows > 1 && kept < row_bytes ? row_bytes : 0});
    return result;
  }
  for (std::int64_t row = 0; row < part.rows; ++row)
    *result.mutable_raw_data() +=
        read_tensor_bytes(tensor, folder, row * row_bytes + skipped, kept);
  return result;
}

std::string with_strided_weights_read(const std::string& model, const fs::path& folder) {
  onnx::ModelProto proto;
  check_invariant(proto.ParseFromString(model));
  for (onnx::TensorProto& weight : *proto.mutable_graph()->mutable_initializer()) {
    if (external_range(weight).value_or(ExternalRange()).stride == 0) continue;
    std::string& bytes = *weight.mutable_raw_data();
    bytes.reserve(weight_bytes(weight));
    read_external_data(weight, folder, [&](std::string_view piece) { bytes += piece; });
    weight.clear_data_location();
    weight.clear_external_data();
  }
  return proto.SerializeAsString();
}

}  // namespace stagepipe
