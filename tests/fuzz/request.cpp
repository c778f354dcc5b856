#include "server/http/compression.h"
#include "server/kserve/generate_request.h"
#include "server/kserve/infer_reply.h"
#include "server/kserve/infer_request.h"

namespace stagepipe {
namespace {

// Each input comes back as the output of its name.
Signature echo() {
  Signature signature;
  for (const DataType type : {DataType::fp32, DataType::fp16, DataType::int64, DataType::uint8,
                              DataType::boolean, DataType::string}) {
    signature.inputs.push_back(
        {std::string(name_of(type)), ValueId{std::to_underlying(type)}, {type}});
  }
  signature.outputs = signature.inputs;
  return signature;
}

// The first byte picks the route, and a NUL ends the JSON.
void read_request(std::string_view bytes) {
  static const Signature signature = echo();
  static const auto pool =
      std::make_shared<Pool>(Pool::Options{.limit_bytes = 64_MiB, .max_idle_bytes = 0});
  if (bytes.empty()) return;
  const char route = bytes.front();
  bytes.remove_prefix(1);
  Buffer body = copy_into(*pool, bytes);
  if (route == 'g') return void(decode_generate_request(body));
  if (route == 'z') body = decompress(body, Coding::deflate, 1_MiB, *pool);
  const std::size_t end = bytes.find('\0');
  const InferRequest request = decode_infer_request(
      body, end == std::string_view::npos ? std::nullopt : std::optional(end), signature, *pool);
  for (const NamedValue& input : request.inputs) check_bytes(input.value);
  for (const Buffer& piece : encode_infer_reply(request.form, request.inputs).body)
    check_invariant(piece.size() < 64_MiB);
}

}  // namespace

}  // namespace stagepipe

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    stagepipe::read_request({reinterpret_cast<const char*>(data), size});
  } catch (const stagepipe::Error&) {
    return 0;  // A clear error is a right answer.
  }
  return 0;
}
