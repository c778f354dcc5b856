#include "model/wire_scan.h"

#include <optional>

#include "model/external_data.h"
#include "model/model.h"

namespace stagepipe {
namespace {

// The messages that lead to weights. A `constant_*` one belongs to a Constant node: ONNX Runtime
// takes external data in no other operator's attributes.
enum class Kind : std::uint8_t {
  model,
  function,
  graph,
  node,
  attribute,
  constant_attribute,
  tensor
};

enum WireType : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

std::optional<Kind> kind_of_field(Kind parent, std::uint64_t field, bool in_constant) {
  using onnx::AttributeProto, onnx::GraphProto, onnx::ModelProto;
  switch (parent) {
    case Kind::model:
      if (field == ModelProto::kGraphFieldNumber) return Kind::graph;
      if (field == ModelProto::kFunctionsFieldNumber) return Kind::function;
      break;
    case Kind::function:
      if (field == onnx::FunctionProto::kNodeFieldNumber) return Kind::node;
      break;
    case Kind::graph:
      if (field == GraphProto::kNodeFieldNumber) return Kind::node;
      if (field == GraphProto::kInitializerFieldNumber) return Kind::tensor;
      break;
    case Kind::node:
      if (field != onnx::NodeProto::kAttributeFieldNumber) break;
      return in_constant ? Kind::constant_attribute : Kind::attribute;
    case Kind::attribute:
      if (field == AttributeProto::kGFieldNumber) return Kind::graph;
      if (field == AttributeProto::kGraphsFieldNumber) return Kind::graph;
      break;
    case Kind::constant_attribute:
      if (field == AttributeProto::kTFieldNumber) return Kind::tensor;
      break;
    case Kind::tensor:
      break;
  }
  return std::nullopt;
}

// Packed floats and doubles are laid out just as raw data is.
bool holds_raw_elements(std::uint64_t field) {
  return field == onnx::TensorProto::kRawDataFieldNumber ||
         field == onnx::TensorProto::kFloatDataFieldNumber ||
         field == onnx::TensorProto::kDoubleDataFieldNumber;
}

void append_varint(std::string& out, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7U) out += static_cast<char>(number | 0x80U);
  out += static_cast<char>(number);
}

class Scanner {
 public:
  struct Stopped : std::exception {
    explicit Stopped(ScanFault why) : fault(why) {}
    ScanFault fault;
  };

  explicit Scanner(const WatchedFile& file) : file_(file) {}

  // Rewrites the message that runs from the current position to `end`.
  std::string rewrite(Kind kind, std::uint64_t end, int depth) {
    if (depth > max_depth) throw Stopped(ScanFault::malformed);
    std::string out;
    bool in_constant = false;
    while (position_ < end) {
      const std::uint64_t tag = read_varint();
      const std::uint64_t field = tag >> 3U;
      if (field == 0) throw Stopped(ScanFault::malformed);
      if ((tag & 7U) != delimited) {
        append_varint(out, tag);
        copy_scalar(tag & 7U, out);
        continue;
      }
      const std::uint64_t length = read_varint();
      require_bytes(length);
      const bool large = length > Model::max_inline_bytes;
      if (large && kind == Kind::tensor && holds_raw_elements(field)) {
        onnx::TensorProto reference;  // Concatenated messages merge.
        set_external_range(reference, {std::string(own_file_location), position_, length});
        out += reference.SerializeAsString();
        position_ += length;
        continue;
      }
      const std::optional<Kind> inner = kind_of_field(kind, field, in_constant);
      const std::string content =
          large && inner ? rewrite(*inner, position_ + length, depth + 1) : read_bytes(length);
      if (kind == Kind::node && field == onnx::NodeProto::kOpTypeFieldNumber) {
        in_constant = content == "Constant";
      }
      append_varint(out, tag);
      append_varint(out, content.size());
      out += content;
    }
    if (position_ != end) throw Stopped(ScanFault::malformed);
    return out;
  }

 private:
  static constexpr int max_depth = 100;  // Protobuf's own limit.
  static constexpr std::size_t window_bytes = 16384;

  void require_bytes(std::uint64_t count) const {
    if (count > file_.size() - position_) throw Stopped(ScanFault::cut_short);
  }

  std::string read_bytes(std::uint64_t count) {
    require_bytes(count);
    const std::uint64_t start = std::exchange(position_, position_ + count);
    if (count > window_bytes) return file_.read(start, count);
    if (position_ > window_start_ + window_.size()) {
      window_start_ = start;
      window_ = file_.read(start, window_bytes);
    }
    return window_.substr(start - window_start_, count);
  }

  std::uint64_t read_varint() {
    std::uint64_t number = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<unsigned char>(read_bytes(1).front());
      number |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return number;
    }
    throw Stopped(ScanFault::malformed);
  }

  void copy_scalar(std::uint64_t wire_type, std::string& out) {
    if (wire_type == varint) {
      append_varint(out, read_varint());
    } else if (wire_type == fixed32 || wire_type == fixed64) {
      out += read_bytes(wire_type == fixed32 ? 4 : 8);
    } else {
      throw Stopped(ScanFault::malformed);
    }
  }

  const WatchedFile& file_;
  std::uint64_t position_ = 0;
  std::uint64_t window_start_ = 0;
  std::string window_;
};

}  // namespace

ScanResult scan_model(const WatchedFile& file) {
  try {
    return Scanner(file).rewrite(Kind::model, file.size(), 0);
  } catch (const Scanner::Stopped& stopped) {
    return std::unexpected(stopped.fault);
  }
}

}  // namespace stagepipe
