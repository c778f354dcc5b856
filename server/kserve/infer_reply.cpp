#include "server/kserve/infer_reply.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/json.h"
#include "base/printable.h"
#include "base/utf8.h"
#include "server/kserve/classification.h"
#include "tensor/parts.h"

namespace stagepipe {
namespace {

constexpr std::size_t elements_per_piece = 4096;

struct Output {
  std::string name;
  Value value;
  bool binary = false;
};

template <class Element>
void append_element(std::string& text, Element element) {
  if constexpr (std::is_same_v<Element, bool>) {
    text += element ? "true" : "false";
  } else if constexpr (std::is_class_v<Element>) {
    append_element(text, static_cast<float>(static_cast<double>(element)));
  } else if (std::isfinite(element)) {
    std::array<char, 32> digits{};
    text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), element).ptr);
  } else if (std::isnan(element)) {  // Not JSON, but what Triton writes and its clients read.
    text += "NaN";
  } else {
    text += element > 0 ? "Infinity" : "-Infinity";
  }
}

std::generator<Buffer> print_elements(Value value) {
  std::vector<std::string_view> strings;
  if (value.type == DataType::string) strings = unpack_strings(value.bytes);
  const std::size_t count = element_count(value.shape).value_or(0);
  for (std::size_t begin = 0; begin < count; begin += elements_per_piece) {
    std::string text;
    const auto print = [&](const auto& append) {
      for (std::size_t i = begin; i < std::min(count, begin + elements_per_piece); ++i) {
        if (i > 0) text += ',';
        append(i);
      }
    };
    if (value.type == DataType::string) {
      print([&](std::size_t i) { text += json_string(strings[i]); });
    } else {
      visit_element(value.type, [&]<class Element>() {
        print([&](std::size_t i) { append_element(text, value.bytes.as<const Element>()[i]); });
      });
    }
    co_yield Buffer(std::move(text));
  }
}

std::generator<Buffer> print_json(std::string text, std::vector<Output> outputs) {
  for (const auto& [name, value, binary] : outputs) {
    text +=
        fmt::format(R"({}{{"name":{},"datatype":"{}","shape":{},)", text.ends_with('[') ? "" : ",",
                    json_string(name), name_of(value.type), format_shape(value.shape));
    if (binary) {
      text += fmt::format(R"("parameters":{{"binary_data_size":{}}}}})", value.bytes.size());
      continue;
    }
    co_yield Buffer(text + R"("data":[)");
    for (Buffer piece : print_elements(value)) co_yield std::move(piece);
    text = "]}";
  }
  co_yield Buffer(text + "]}");
}

std::generator<Buffer> print_body(std::string opening, std::vector<Output> outputs) {
  for (Buffer piece : print_json(opening, outputs)) co_yield std::move(piece);
  for (const Output& output : outputs) {
    if (output.binary) co_yield Buffer(output.value.bytes);
  }
}

void check_fits_json(const Output& output) {
  const Value& value = output.value;
  if (value.type == DataType::string ? std::ranges::all_of(unpack_strings(value.bytes), is_utf8)
                                     : is_number(value.type)) {
    return;
  }
  fail(ErrorKind::invalid, "output {} holds {} that JSON cannot carry; ask for it with binary_data",
       quote(output.name), name_of(value.type));
}

}  // namespace

HttpReply encode_infer_reply(const std::string& model_name, const ReplyForm& form,
                             const NamedValues& outputs) {
  std::vector<Output> wanted;
  std::optional<std::uint64_t> binary_bytes;
  for (const auto& [name, binary, classes] : form.outputs) {
    const bool is_tensor = std::ranges::contains(outputs, name, &NamedValue::name);
    for (const auto& [part, value] : outputs) {
      if (is_tensor ? part != name : !is_part_of(part, name)) continue;
      wanted.push_back(
          {part, classes > 0 ? classify(value, classes, form.has_batch_axis) : value, binary});
      if (binary)
        binary_bytes = binary_bytes.value_or(0) + wanted.back().value.bytes.size();
      else
        check_fits_json(wanted.back());
    }
  }
  const std::string opening =
      fmt::format(R"({{{}"model_name":{},"model_version":"{}","outputs":[)",
                  form.id.empty() ? "" : R"("id":)" + json_string(form.id) + ",",
                  json_string(model_name), model_version);
  HttpReply reply{.body = print_body(opening, wanted)};
  reply.headers.emplace_back("Content-Type",
                             binary_bytes ? "application/octet-stream" : "application/json");
  if (binary_bytes) {
    std::uint64_t json_bytes = 0;
    for (const Buffer& piece : print_json(opening, wanted)) json_bytes += piece.size();
    reply.headers.emplace_back("Inference-Header-Content-Length", std::to_string(json_bytes));
    reply.body_bytes = json_bytes + *binary_bytes;
  }
  return reply;
}

}  // namespace stagepipe
