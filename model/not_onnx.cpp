#include "model/not_onnx.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/byte_size.h"
#include "base/words.h"

namespace stagepipe {

std::string explain_not_onnx(const WatchedFile& file, bool cut_short) {
  const std::string start = file.read(0, 512);
  const auto has_at = [&](std::size_t offset, std::string_view magic) {
    return std::string_view(start).substr(std::min(offset, start.size())).starts_with(magic);
  };
  const std::string text = lowercase(trim(start));
  constexpr std::string_view export_it = "not an ONNX model; export the model to ONNX first";

  if (start.empty()) return "is empty; download or export it again";
  if (text.contains("git-lfs")) {
    return "is a Git LFS pointer, not the model itself; run `git lfs pull` to fetch it";
  }
  if (text.contains("<html") || text.contains("<!doctype html")) {
    return "is an HTML page, not an ONNX model; download the raw file instead of the page about it";
  }
  if (has_at(5, std::string(3, '\0') + "{"))
    return fmt::format("is a safetensors file, {}", export_it);
  if (has_at(0, "GGUF")) return fmt::format("is a GGUF file, {}", export_it);
  if (has_at(0, "PK\x03\x04")) {
    return fmt::format("is a zip archive (as PyTorch checkpoints are), {}", export_it);
  }
  if (has_at(0, "\x1F\x8B")) return "is compressed with gzip; unpack it first";
  if (has_at(4, "ORTM")) return "is in ONNX Runtime's .ort format; use the .onnx it was made from";
  if (cut_short && has_at(0, "\x08")) {
    return fmt::format(
        "is truncated: it ends after {}, in the middle of the model; download or "
        "copy it again",
        format_bytes(file.size()));
  }
  return "is not an ONNX model, or is damaged";
}

}  // namespace stagepipe
