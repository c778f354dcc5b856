#include "server/grpc/messages.h"

#include <climits>

#include <boost/json/serialize.hpp>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>

#include "engine/parts.h"
#include "server/http/server.h"
#include "server/openai/fields.h"

namespace stagepipe {
namespace {

using Wire = google::protobuf::internal::WireFormatLite;
using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

constexpr std::uint32_t field_tag(int number) {
  return Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED);
}

Buffer field_opening(int number, std::size_t bytes) {
  std::array<std::uint8_t, 16> opening{};
  using Out = google::protobuf::io::CodedOutputStream;
  auto* const end =
      Out::WriteVarint64ToArray(bytes, Out::WriteTagToArray(field_tag(number), opening.data()));
  return Buffer(std::string(opening.data(), end));
}

[[noreturn]] void fail_to_parse(const google::protobuf::Message& message) {
  fail(ErrorKind::invalid, "the request is not a {}",
       std::string_view(message.GetDescriptor()->name()));
}

// Clients differ in which kind of integer they send.
std::uint64_t count_parameter(const Parameters& parameters, const std::string& name) {
  const auto found = parameters.find(name);
  if (found == parameters.end()) return 0;
  if (found->second.has_uint64_param()) return found->second.uint64_param();
  if (found->second.has_int64_param() && found->second.int64_param() >= 0)
    return found->second.int64_param();
  fail(ErrorKind::invalid, "{} must be a whole number that is not negative", name);
}

bool flag_parameter(const Parameters& parameters, const std::string& name) {
  const auto found = parameters.find(name);
  if (found == parameters.end() || found->second.has_bool_param())
    return found != parameters.end() && found->second.bool_param();
  fail(ErrorKind::invalid, "{} must be true or false", name);
}

template <class Element>
const auto& contents_for(const inference::InferTensorContents& contents) {
  if constexpr (std::is_same_v<Element, bool>)
    return contents.bool_contents();
  else if constexpr (std::is_same_v<Element, double>)
    return contents.fp64_contents();
  else if constexpr (!std::is_integral_v<Element>)
    return contents.fp32_contents();
  else if constexpr (std::is_same_v<Element, std::int64_t>)
    return contents.int64_contents();
  else if constexpr (std::is_same_v<Element, std::uint64_t>)
    return contents.uint64_contents();
  else if constexpr (std::is_signed_v<Element>)
    return contents.int_contents();
  else
    return contents.uint_contents();
}

Buffer typed_bytes(const inference::InferTensorContents& contents, DataType type, Pool& pool) {
  if (type == DataType::string)
    return pack_strings(std::vector<std::string_view>(contents.bytes_contents().begin(),
                                                      contents.bytes_contents().end()),
                        pool);
  return visit_element(type, [&]<class Element>() -> Buffer {
    if constexpr (std::is_class_v<Element>) {
      fail(ErrorKind::invalid, "{} has no typed contents; send it in raw_input_contents",
           name_of(type));
    } else {
      const auto& given = contents_for<Element>(contents);
      Buffer bytes = pool.allocate(given.size() * sizeof(Element));
      for (const auto [element, number] : std::views::zip(bytes.as<Element>(), given)) {
        element = static_cast<Element>(number);
        if (std::is_integral_v<Element> && element != number)
          fail(ErrorKind::invalid, "{} is out of range for {}", number, name_of(type));
      }
      return bytes;
    }
  });
}

// A list for tokens, and otherwise its first element.
boost::json::value tensor_as_json(const std::string& name, const Value& value) {
  check_bytes(value);
  boost::json::array elements;
  if (value.type == DataType::string) {
    for (const std::string_view text : unpack_strings(value.bytes)) elements.emplace_back(text);
  } else {
    visit_element(value.type, [&]<class Element>() {
      using Plain = std::conditional_t<std::is_integral_v<Element>, Element, double>;
      for (const Element& element : value.bytes.as<const Element>())
        elements.emplace_back(static_cast<Plain>(element));
    });
  }
  if (name.ends_with("_ids")) return elements;
  if (elements.size() != 1) fail(ErrorKind::invalid, "input {} must have one element", quote(name));
  return elements.front();
}

boost::json::value parameter_as_json(const inference::InferParameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param();
  if (parameter.has_int64_param()) return parameter.int64_param();
  if (parameter.has_uint64_param()) return parameter.uint64_param();
  if (parameter.has_double_param()) return parameter.double_param();
  return boost::json::string(parameter.string_param());
}

}  // namespace

GrpcCode code_for(ErrorKind kind) {
  using enum GrpcCode;
  // By ErrorKind.
  constexpr std::array codes{internal,    invalid_argument, invalid_argument, resource_exhausted,
                             unavailable, not_found,        unimplemented,    deadline_exceeded,
                             internal,    invalid_argument, unavailable,      cancelled,
                             unavailable, unavailable,      unauthenticated,  permission_denied};
  return codes.at(std::to_underlying(kind));
}

void finish_with(GrpcCall& call, const std::exception& exception) {
  constexpr std::size_t max_bytes = 2000;  // It goes in a header, which clients limit.
  const Error error = to_error(exception);
  call.finish(code_for(error.kind()), as_utf8(std::string_view(error.what()).substr(0, max_bytes)));
}

void parse_small(const std::optional<GrpcMessage>& bytes, google::protobuf::Message& message) {
  if (!bytes) fail_to_parse(message);
  if (total_bytes(*bytes) > 1_MiB) fail(ErrorKind::does_not_fit, "this call takes 1 MiB at most");
  std::string whole;
  for (const Buffer& piece : *bytes) whole += piece.text();
  if (!message.ParseFromString(whole)) fail_to_parse(message);
}

// Raw contents are most of a request, and are only copied into place.
GrpcRequest::GrpcRequest(const GrpcMessage& bytes, Pool& pool) try : pool_(pool) {
  constexpr std::size_t parsed_growth = 8;
  constexpr std::size_t max_inputs = 65536;
  std::vector<std::unique_ptr<google::protobuf::io::ArrayInputStream>> pieces;
  std::vector<google::protobuf::io::ZeroCopyInputStream*> pointers;
  for (const Buffer& piece : bytes)
    pointers.push_back(pieces
                           .emplace_back(std::make_unique<google::protobuf::io::ArrayInputStream>(
                               piece.data(), static_cast<int>(piece.size())))
                           .get());
  google::protobuf::io::ConcatenatingInputStream joined(pointers.data(),
                                                        static_cast<int>(pointers.size()));
  google::protobuf::io::CodedInputStream in(&joined);
  std::string rest;
  {
    google::protobuf::io::StringOutputStream sink(&rest);
    google::protobuf::io::CodedOutputStream out(&sink);
    for (std::uint32_t tag = in.ReadTag(); tag != 0; tag = in.ReadTag()) {
      if (tag != field_tag(inference::ModelInferRequest::kRawInputContentsFieldNumber)) {
        if (!Wire::SkipField(&in, tag, &out)) fail_to_parse(message_);
        continue;
      }
      int size = 0;
      if (!in.ReadVarintSizeAsInt(&size) || std::cmp_greater(size, total_bytes(bytes)) ||
          raw_contents_.size() == max_inputs ||
          !in.ReadRaw(raw_contents_.emplace_back(pool.allocate(size)).data(), size))
        fail_to_parse(message_);
    }
  }
  parsed_share_ = pool.allocate(parsed_growth * rest.size());
  if (!in.ConsumedEntireMessage() || !message_.ParseFromString(rest)) fail_to_parse(message_);
  if (message_.id().size() > max_id_bytes)
    fail(ErrorKind::invalid, "id is longer than {} bytes", max_id_bytes);
} catch (const Error& error) {
  if (error.kind() == ErrorKind::does_not_fit) throw queue_refusal(pool, total_bytes(bytes));
}

bool GrpcRequest::wants_empty_final_response() const {
  return flag_parameter(message_.parameters(), "triton_enable_empty_final_response");
}

bool GrpcRequest::is_generation(const Engine& engine) const {
  const Workload& workload = engine.parts().pipeline.workload();
  return workload.kind == ModelKind::decoder &&
         std::ranges::none_of(message_.inputs(), [&](const auto& input) {
           return input.name() == workload.decoding.decoder.caches.front().names.input;
         });
}

InferRequest GrpcRequest::terms() const {
  const Parameters& parameters = message_.parameters();
  InferRequest request{.form = {.id = message_.id()},
                       .priority = count_parameter(parameters, "priority"),
                       .timeout_microseconds = count_parameter(parameters, "timeout"),
                       .sequence = {.start = flag_parameter(parameters, "sequence_start"),
                                    .end = flag_parameter(parameters, "sequence_end")}};
  if (const auto id = parameters.find("sequence_id");
      id != parameters.end() && id->second.has_string_param())
    request.sequence.id = *CorrelationId(id->second.string_param()).text();
  else
    request.sequence.id = count_parameter(parameters, "sequence_id");
  return request;
}

NamedValues GrpcRequest::inputs() const {
  if (!raw_contents_.empty() && std::cmp_not_equal(raw_contents_.size(), message_.inputs_size())) {
    fail(ErrorKind::invalid, "raw_input_contents has {} entries for {}", raw_contents_.size(),
         count_of(message_.inputs_size(), "input"));
  }
  NamedValues values;
  for (const auto& input : message_.inputs()) {
    try {
      for (const auto& [name, setting] : input.parameters()) refuse_extension(name);
      Value value{parse_datatype(input.datatype()), {input.shape().begin(), input.shape().end()}};
      check_shape(value.shape);
      if (!raw_contents_.empty() && input.contents().ByteSizeLong() > 0)
        fail(ErrorKind::invalid,
             "it has contents, and the request has raw_input_contents; send one kind");
      value.bytes = raw_contents_.empty() ? typed_bytes(input.contents(), value.type, pool_)
                                          : raw_contents_[values.size()];
      values.push_back({input.name(), std::move(value)});
    } catch (const Error& error) {
      throw error.at(fmt::format("inputs[{}] {}", values.size(), quote(input.name())));
    }
  }
  return values;
}

InferRequest GrpcRequest::as_inference(const Signature& signature) const {
  InferRequest request = terms();
  request.inputs = inputs();
  std::vector<ReplyForm::Output>& outputs = request.form.outputs;
  for (const auto& output : message_.outputs()) {
    for (const auto& [name, setting] : output.parameters()) refuse_extension(name);
    if (std::ranges::contains(outputs, output.name(), &ReplyForm::Output::name))
      fail(ErrorKind::invalid, "{} is asked for twice", quote(output.name()));
    outputs.push_back({signature.output(output.name()).name, true,
                       count_parameter(output.parameters(), "classification")});
  }
  request.form.names_outputs = !outputs.empty();
  if (outputs.empty()) {
    for (const Signature::Port& port : signature.outputs) outputs.push_back({port.name, true});
  }
  return request;
}

// Its parameters and its inputs are the fields of `generate`.
GenerateRequest GrpcRequest::as_generation(bool& streams) const {
  for (const auto& output : message_.outputs()) {
    if (!std::ranges::contains(std::array{"output_ids", "text_output", "finish_reason"},
                               output.name())) {
      fail(ErrorKind::invalid,
           "a generation has no output {}; it has output_ids, text_output and finish_reason",
           quote(output.name()));
    }
  }
  boost::json::object fields;
  for (const auto& [name, parameter] : message_.parameters()) {
    if (!name.starts_with("triton_")) fields[name] = parameter_as_json(parameter);
  }
  for (const auto& [name, value] : inputs()) {
    if (value.bytes.size() > 16_MiB)
      fail(ErrorKind::does_not_fit, "input {} may have 16 MiB at most", quote(name));
    boost::json::value given = tensor_as_json(name, value);
    if (name == "sampling_parameters" && given.is_string())
      fields["parameters"] = parse_request_json(given.get_string());
    else if (name != "exclude_input_in_output" || given != true)
      fields[name] = std::move(given);
  }
  streams = !fields.contains("stream") || fields.at("stream") != false;
  return decode_generate_request(copy_into(pool_, serialize(fields)));
}

GrpcMessage encode_response(const ReplyForm& form, const std::vector<ReplyOutput>& outputs,
                            std::optional<bool> is_final) {
  inference::ModelInferResponse response;
  response.set_model_name(form.model_name);
  response.set_model_version(form.model_version);
  response.set_id(form.id);
  if (is_final) (*response.mutable_parameters())["triton_final_response"].set_bool_param(*is_final);
  GrpcMessage message(1);
  for (const auto& [name, value, binary] : outputs) {
    auto& output = *response.add_outputs();
    output.set_name(as_utf8(name));
    output.set_datatype(name_of(value.type));
    output.mutable_shape()->Assign(value.shape.begin(), value.shape.end());
    message.push_back(field_opening(inference::ModelInferResponse::kRawOutputContentsFieldNumber,
                                    value.bytes.size()));
    message.push_back(value.bytes);
  }
  message.front() = Buffer(response.SerializeAsString());
  if (total_bytes(message) > INT_MAX - 64)
    fail(ErrorKind::does_not_fit, "the reply has {}, and gRPC carries 2 GiB at most; use HTTP",
         format_bytes(total_bytes(message)));
  return message;
}

std::vector<ReplyOutput> token_outputs(const TokenAnswer::Part& part, Finish finish) {
  std::vector<ReplyOutput> outputs{
      {"output_ids", from_integers(DataType::int64, {std::ssize(part.tokens)}, part.tokens)}};
  if (part.text) outputs.push_back({"text_output", make_strings({1}, {*part.text})});
  if (finish != Finish::not_yet)
    outputs.push_back(
        {"finish_reason", make_strings({1}, {finish == Finish::stop ? "stop" : "length"})});
  return outputs;
}

GrpcMessage in_stream(GrpcMessage response, const std::string& error) {
  inference::ModelStreamInferResponse wrapper;
  wrapper.set_error_message(as_utf8(error));
  GrpcMessage message{Buffer(wrapper.SerializeAsString()),
                      field_opening(inference::ModelStreamInferResponse::kInferResponseFieldNumber,
                                    total_bytes(response))};
  message.append_range(response | std::views::as_rvalue);
  return message;
}

}  // namespace stagepipe
