#include "server/kserve/infer_request.h"

#include <algorithm>
#include <unordered_set>

#include "base/correlation_id.h"
#include "base/printable.h"
#include "base/utf8.h"
#include "base/words.h"
#include "server/kserve/json_tensor.h"

namespace stagepipe {
namespace {

namespace json = simdjson::ondemand;

static_assert(Pool::padding >= simdjson::SIMDJSON_PADDING);

template <class Type>
Type expect(json::value value, std::string_view field, std::string_view what) {
  Type result{};
  const simdjson::error_code error = value.get(result);
  if (error == simdjson::SUCCESS) return result;
  if (simdjson::is_fatal(error)) throw simdjson::simdjson_error(error);
  fail(ErrorKind::invalid, "{} must be {}", field, what);
}

// Skips fields that are null, as many clients write for one that they leave out.
template <class Visitor>
void for_each_field(json::object object, const Visitor& visit) {
  for (auto field : object) {
    const std::string_view key = field.unescaped_key();
    json::value value = field.value();
    if (trim(value.raw_json_token()) != "null") visit(key, value);
  }
}

std::variant<std::uint64_t, std::string> read_sequence_id(json::value value) {
  constexpr std::string_view wanted = "a string, or a whole number that is not negative";
  if (!value.raw_json_token().starts_with('"'))
    return expect<std::uint64_t>(value, "sequence_id", wanted);
  try {
    return *CorrelationId(expect<std::string_view>(value, "sequence_id", wanted)).text();
  } catch (const Error& error) {
    throw error.at("sequence_id");
  }
}

Shape read_shape(json::value value) {
  constexpr std::string_view wanted = "an array of whole numbers, none negative";
  Shape shape;
  for (auto size : expect<json::array>(value, "shape", wanted)) {
    shape.push_back(expect<std::int64_t>(size.value(), "shape", wanted));
    if (shape.size() > max_axes) break;
  }
  check_shape(shape);
  return shape;
}

class RequestReader {
 public:
  RequestReader(std::string_view text, std::string_view binary, const Signature& signature,
                Pool& pool)
      : text_(text), binary_(binary), signature_(signature), pool_(pool) {}

  InferRequest read() && {
    // The parser's index is not from the pool, so an untouched block stands in for it there.
    const auto starts_token = [](char letter) {
      return letter == ',' || letter == '[' || letter == '"';
    };
    const Buffer index_share =
        pool_.allocate(std::ranges::count_if(text_, starts_token) * std::size_t{8});
    json::parser parser;
    json::document document =
        parser.iterate(text_.data(), text_.size(), text_.size() + Pool::padding);
    if (document.type() != json::json_type::object)
      fail(ErrorKind::invalid, "the request must be a JSON object");
    for_each_field(document.get_object(),
                   [&](std::string_view key, json::value value) { read_field(key, value); });
    if (!document.at_end()) {
      fail(ErrorKind::invalid,
           "the JSON is followed by more; binary tensors need the Inference-Header-Content-Length "
           "header");
    }
    if (!has_inputs_) fail(ErrorKind::invalid, "inputs is missing");
    if (!binary_.empty()) {
      fail(ErrorKind::invalid,
           "the body has {} more than the inputs' binary_data_size accounts for",
           count_of(binary_.size(), "byte"));
    }
    request_.form.names_outputs = !outputs_.empty();
    if (outputs_.empty()) {
      for (const Signature::Port& port : signature_.outputs) outputs_.push_back({port.name});
    }
    for (const auto& [name, binary, classes] : outputs_)
      request_.form.outputs.push_back({name, binary.value_or(binary_by_default_), classes});
    return std::move(request_);
  }

 private:
  void read_field(std::string_view key, json::value value) {
    if (key == "id") request_.form.id = expect<std::string_view>(value, key, "a string");
    if (request_.form.id.size() > max_id_bytes)
      fail(ErrorKind::invalid, "id is longer than {} bytes", max_id_bytes);
    if (key == "parameters") {
      for_each_field(
          expect<json::object>(value, key, "an object"),
          [&](std::string_view name, json::value setting) { read_parameter(name, setting); });
    }
    if (key != "inputs" && key != "outputs") return;
    has_inputs_ = has_inputs_ || key == "inputs";
    std::size_t index = 0;
    for (auto entry : expect<json::array>(value, key, "an array")) {
      std::string place = fmt::format("{}[{}]", key, index++);
      try {
        const auto object = expect<json::object>(entry.value(), "it", "an object");
        key == "inputs" ? read_input(object, place) : read_output(object);
      } catch (const Error& error) {
        throw error.at(place);
      }
    }
  }

  void read_parameter(std::string_view name, json::value value) {
    constexpr std::string_view flag = "true or false";
    constexpr std::string_view count = "a whole number that is not negative";
    if (name == "binary_data_output") binary_by_default_ = expect<bool>(value, name, flag);
    if (name == "priority") request_.priority = expect<std::uint64_t>(value, name, count);
    if (name == "timeout")
      request_.timeout_microseconds = expect<std::uint64_t>(value, name, count);
    if (name == "sequence_id") request_.sequence.id = read_sequence_id(value);
    if (name == "sequence_start") request_.sequence.start = expect<bool>(value, name, flag);
    if (name == "sequence_end") request_.sequence.end = expect<bool>(value, name, flag);
  }

  // Adds the input's name to `place` as soon as it is known.
  void read_input(json::object object, std::string& place) {
    std::optional<std::string> name;
    std::optional<DataType> type;
    std::optional<Shape> shape;
    std::optional<std::uint64_t> binary_bytes;
    std::optional<Buffer> bytes;
    bool has_data = false;
    const auto read_data = [&](json::value data) {
      if (!type || !shape) return;
      bytes = read_json_tensor(expect<json::array>(data, "data", "an array"), *type, *shape,
                               text_.size(), pool_);
    };
    for_each_field(object, [&](std::string_view key, json::value value) {
      if (key == "name")
        place += " " + quote(name.emplace(expect<std::string_view>(value, key, "a string")));
      if (key == "datatype")
        type = parse_datatype(expect<std::string_view>(value, key, "a string"));
      if (key == "shape") shape = read_shape(value);
      if (key == "parameters") binary_bytes = read_binary_size(value);
      if (key == "data" && !std::exchange(has_data, true)) read_data(value);
    });
    if (!name) fail(ErrorKind::invalid, "name is missing");
    if (!type) fail(ErrorKind::invalid, "datatype is missing");
    if (!shape) fail(ErrorKind::invalid, "shape is missing");
    if (has_data == binary_bytes.has_value())
      fail(ErrorKind::invalid, "it needs either data or parameters.binary_data_size");
    std::ignore = signature_.input(*name);
    if (!given_.insert(*name).second) {
      fail(ErrorKind::invalid, "it is given twice");
    }
    if (has_data && !bytes) {  // It came before its datatype or shape.
      object.reset().value();
      for_each_field(object, [&](std::string_view key, json::value value) {
        if (key == "data" && !bytes) read_data(value);
      });
    }
    request_.inputs.push_back(
        {*name, {*type, *shape, bytes ? *bytes : take_binary(binary_bytes.value_or(0))}});
  }

  static std::optional<std::uint64_t> read_binary_size(json::value parameters) {
    std::optional<std::uint64_t> bytes;
    for_each_field(expect<json::object>(parameters, "parameters", "an object"),
                   [&](std::string_view key, json::value value) {
                     refuse_extension(key);
                     if (key == "binary_data_size")
                       bytes = expect<std::uint64_t>(value, key, "a count of bytes");
                   });
    return bytes;
  }

  // Copied, because tensors are packed with no regard for alignment.
  Buffer take_binary(std::uint64_t bytes) {
    if (bytes > binary_.size()) {
      fail(ErrorKind::invalid, "binary_data_size is {}, but the body has only {} more", bytes,
           binary_.size());
    }
    return copy_into(pool_, std::exchange(binary_, binary_.substr(bytes)).substr(0, bytes));
  }

  void read_output(json::object object) {
    std::optional<std::string> name;
    std::optional<bool> binary;
    std::uint64_t classes = 0;
    for_each_field(object, [&](std::string_view key, json::value value) {
      if (key == "name")
        name = signature_.output(expect<std::string_view>(value, key, "a string")).name;
      if (key != "parameters") return;
      for_each_field(expect<json::object>(value, key, "an object"),
                     [&](std::string_view parameter, json::value setting) {
                       refuse_extension(parameter);
                       if (parameter == "classification")
                         classes = expect<std::uint64_t>(setting, parameter, "a count of classes");
                       if (parameter == "binary_data")
                         binary = expect<bool>(setting, parameter, "true or false");
                     });
    });
    if (!name) fail(ErrorKind::invalid, "name is missing");
    if (std::ranges::contains(outputs_, *name, &WantedOutput::name)) {
      fail(ErrorKind::invalid, "{} is asked for twice", quote(*name));
    }
    outputs_.push_back({*name, binary, classes});
  }

  struct WantedOutput {
    std::string name;
    std::optional<bool> binary;
    std::uint64_t classes = 0;
  };

  std::string_view text_;
  std::string_view binary_;
  const Signature& signature_;
  Pool& pool_;
  InferRequest request_;
  std::vector<WantedOutput> outputs_;
  std::unordered_set<std::string> given_;
  bool has_inputs_ = false;
  bool binary_by_default_ = false;
};

// The whole body is the tensor, and its size settles the one dimension that may be open.
InferRequest decode_raw_tensor(const Buffer& body, const Signature& signature) {
  const auto is_open = [](const Dimension& dimension) { return dimension.size < 0; };
  const ValueType* type = signature.inputs.size() == 1 ? &signature.inputs.front().type : nullptr;
  if (type == nullptr || !is_number(type->element) || !type->dimensions ||
      std::ranges::count_if(*type->dimensions, is_open) > 1) {
    fail(ErrorKind::invalid,
         "Inference-Header-Content-Length may be 0 only for a model with one numeric input "
         "that has one open dimension at most");
  }
  std::size_t open_size = body.size() * 8 / element_bits(type->element);
  for (const Dimension& dimension : *type->dimensions)
    open_size /= std::max<std::int64_t>(dimension.size, 1);
  Value value{.type = type->element, .bytes = body};
  for (const Dimension& dimension : *type->dimensions) {
    value.shape.push_back(is_open(dimension) ? static_cast<std::int64_t>(open_size)
                                             : dimension.size);
  }
  InferRequest request{.inputs = {{signature.inputs.front().name, std::move(value)}}};
  for (const Signature::Port& port : signature.outputs)
    request.form.outputs.push_back({port.name, true});
  return request;
}

}  // namespace

DataType parse_datatype(std::string_view name) {
  if (const std::optional<DataType> type = data_type_named(name)) return *type;
  fail(ErrorKind::invalid,
       "datatype {} is unknown; use BOOL, BYTES, BF16, FP16/32/64, or INT or UINT8/16/32/64",
       quote(name));
}

void check_shape(const Shape& shape) {
  if (shape.size() > max_axes)
    fail(ErrorKind::invalid, "shape has more than {} dimensions", max_axes);
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }))
    fail(ErrorKind::invalid, "shape must be an array of whole numbers, none negative");
  if (!element_count(shape))
    fail(ErrorKind::invalid, "shape {} is impossibly large", format_shape(shape));
}

void refuse_extension(std::string_view parameter) {
  if (parameter == "shared_memory_region")
    fail(ErrorKind::unsupported, "shared memory is not supported; send tensors in the body");
}

void peek_at_terms(const Buffer& body, std::optional<std::size_t> json_bytes, Call& call) {
  try {
    const std::string_view text =
        without_bom(body.text().substr(0, json_bytes.value_or(body.size())), "");
    json::parser parser;
    json::document document = parser.iterate(text.data(), text.size(), text.size() + Pool::padding);
    const auto take = [&](std::string_view key, json::value value) {
      if (key == "timeout") call.timeout_microseconds = value.get_uint64();
      if (key == "sequence_id") call.sequence.id = read_sequence_id(value);
      if (key == "sequence_start") call.sequence.start = value.get_bool();
    };
    for_each_field(document.get_object(), [&](std::string_view key, json::value value) {
      key == "parameters" ? for_each_field(value.get_object(), take) : take(key, value);
    });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): decoding will name the fault.
  }
}

InferRequest decode_infer_request(const Buffer& body, std::optional<std::size_t> json_bytes,
                                  const Signature& signature, Pool& pool) {
  if (body.size() == 0)
    fail(ErrorKind::invalid, "the request is empty; it needs a JSON object with inputs");
  if (json_bytes == 0) return decode_raw_tensor(body, signature);
  if (json_bytes > body.size()) {
    fail(ErrorKind::invalid,
         "Inference-Header-Content-Length is {}, but the body has only {} bytes",
         json_bytes.value_or(0), body.size());
  }
  std::string_view text = body.text().substr(0, json_bytes.value_or(body.size()));
  const std::string_view binary = body.text().substr(text.size());
  text = without_bom(text, "the request");
  try {
    return RequestReader(text, binary, signature, pool).read();
  } catch (const simdjson::simdjson_error& error) {
    fail(ErrorKind::invalid, "the request is not valid JSON: {}",
         error.error() == simdjson::TAPE_ERROR
             ? "a comma, a colon or a bracket is missing or out of place"
             : printable(error.what()));
  }
}

}  // namespace stagepipe
