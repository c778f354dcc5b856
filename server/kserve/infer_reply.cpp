#include "server/kserve/infer_reply.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/json.h"
#include "base/printable.h"
#include "base/utf8.h"
#include "engine/parts.h"
#include "server/kserve/classification.h"
#include "server/kserve/metadata.h"
#include "tensor/parts.h"

namespace stagepipe {
namespace {

constexpr std::size_t elements_per_piece = 4096;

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

std::generator<Buffer> print_json(std::string text, std::vector<ReplyOutput> outputs) {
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

std::generator<Buffer> print_body(std::string opening, std::vector<ReplyOutput> outputs) {
  for (Buffer piece : print_json(opening, outputs)) co_yield std::move(piece);
  for (const ReplyOutput& output : outputs) {
    if (output.binary) co_yield Buffer(output.value.bytes);
  }
}

void check_fits_json(const ReplyOutput& output) {
  const Value& value = output.value;
  if (value.type == DataType::string ? std::ranges::all_of(unpack_strings(value.bytes), is_utf8)
                                     : is_number(value.type)) {
    return;
  }
  fail(ErrorKind::invalid, "output {} holds {} that JSON cannot carry; ask for it with binary_data",
       quote(output.name), name_of(value.type));
}

}  // namespace

void complete_form(const Engine& engine, ReplyForm& form) {
  const EngineOptions& options = engine.parts().options;
  form.model_name = options.name;
  form.model_version = options.version;
  form.has_batch_axis = max_batch_size(engine) > 0;
  if (!form.names_outputs)
    std::erase_if(form.outputs,
                  [&](const auto& output) { return !is_offered(engine, output.name); });
  for (ReplyForm::Output& output : form.outputs) {
    if (const auto found = options.labels.find(output.name); found != options.labels.end())
      output.labels = found->second;
  }
}

std::vector<ReplyOutput> pick_outputs(const ReplyForm& form, const NamedValues& outputs) {
  std::vector<ReplyOutput> wanted;
  for (const auto& [name, binary, classes, labels] : form.outputs) {
    const bool is_tensor = std::ranges::contains(outputs, name, &NamedValue::name);
    for (const auto& [part, value] : outputs) {
      if (is_tensor ? part != name : !is_part_of(part, name)) continue;
      const auto names = labels ? std::span(*labels) : std::span<const std::string>();
      wanted.push_back({part,
                        classes > 0 ? classify(value, classes, form.has_batch_axis, names) : value,
                        binary});
    }
  }
  return wanted;
}

HttpReply encode_infer_reply(const ReplyForm& form, const NamedValues& outputs) {
  const std::vector<ReplyOutput> wanted = pick_outputs(form, outputs);
  std::optional<std::uint64_t> binary_bytes;
  for (const ReplyOutput& output : wanted) {
    if (output.binary)
      binary_bytes = binary_bytes.value_or(0) + output.value.bytes.size();
    else
      check_fits_json(output);
  }
  const std::string opening =
      fmt::format(R"({{{}"model_name":{},"model_version":"{}","outputs":[)",
                  form.id.empty() ? "" : R"("id":)" + json_string(form.id) + ",",
                  json_string(form.model_name), form.model_version);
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
