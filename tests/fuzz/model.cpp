#include <fstream>

#include <unistd.h>

#include "base/error.h"
#include "model/facts.h"

namespace stagepipe {
namespace {

void read_model_file(std::string_view bytes) {
  static const std::string path = fmt::format("model-{}.onnx", getpid());
  std::ofstream(path, std::ios::binary) << bytes;
  const Model model = read_stored_model(path);
  std::ignore = info_of(model.proto);
  for (const auto& [name, weight] : weights_of(model)) {
    const volatile std::byte last = weight.bytes.empty() ? std::byte{0} : weight.bytes.back();
    std::ignore = last;
  }
}

}  // namespace

}  // namespace stagepipe

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    stagepipe::read_model_file({reinterpret_cast<const char*>(data), size});
  } catch (const stagepipe::Error&) {
    return 0;  // A clear error is a right answer.
  }
  return 0;
}
