#include "backend/ort/environment.h"

#include <algorithm>
#include <filesystem>

#include <dlfcn.h>
#include <onnxruntime_session_options_config_keys.h>

#include "backend/ort/library.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {
namespace {

constexpr auto none = std::string_view::npos;

// Moves `text` past the next `marker`, and returns what came before it.
std::string_view take_until(std::string_view& text, std::string_view marker) {
  const std::size_t found = text.find(marker);
  if (found == none) return {};
  const std::string_view before = text.substr(0, found);
  text.remove_prefix(found + marker.size());
  return before;
}

// Drops "/src/file.cc:12 void Class::function(int) const [with T = float] " from the front.
std::string_view skip_source_location(std::string_view text) {
  const std::string_view first_word = text.substr(0, text.find(' '));
  if (!first_word.contains(".cc:") && !first_word.contains(".h:")) return text;
  text = trim(text.substr(first_word.size()));
  if (!text.substr(0, text.find('(')).contains("onnxruntime::")) {
    return text.substr(std::min(text.find(' '), text.size()));  // The function's bare name.
  }
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '(') ++depth;
    if (text[i] != ')' || --depth > 0 || (i + 1 < text.size() && text[i + 1] != ' ')) continue;
    text.remove_prefix(i + 1);
    break;
  }
  if (text.starts_with(" const ")) text.remove_prefix(6);
  if (text.starts_with(" [with ")) take_until(text, "] ");
  return text;
}

// It reads this once, as it is opened. By then other threads may be reading the environment.
[[gnu::constructor]] void turn_telemetry_off() { setenv("ORT_DISABLE_TELEMETRY", "1", 1); }

std::filesystem::path& chosen_library() {
  static std::filesystem::path path;
  return path;
}

const OrtApiBase& open_library() {
  const std::filesystem::path path = onnxruntime_path();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
  if (entry == nullptr && chosen_library().empty())
    fail(ErrorKind::failed, "cannot open ONNX Runtime: {}; install stagepipe again", dlerror());
  if (entry == nullptr) {
    fail(ErrorKind::invalid, "--onnxruntime: {}; name a libonnxruntime.so that every host has",
         printable(dlerror()));
  }
  const OrtApiBase& base = *reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const OrtApi* api = base.GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    fail(ErrorKind::failed, "{} is ONNX Runtime {}, and 1.{} or later is needed",
         quote(path.string()), base.GetVersionString(), ORT_API_VERSION);
  }
  Ort::InitApi(api);
  return base;
}

const OrtApiBase& library() {
  static const OrtApiBase& base = open_library();
  return base;
}

}  // namespace

std::filesystem::path carried_folder() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&open_library), &self);
  return std::filesystem::weakly_canonical(self.dli_fname).parent_path() / "stagepipe";
}

void choose_onnxruntime(const std::filesystem::path& library) {
  chosen_library() = std::filesystem::absolute(library);
}

std::filesystem::path chosen_onnxruntime() { return chosen_library(); }

std::filesystem::path onnxruntime_path() {
  if (!chosen_library().empty()) return chosen_library();
  std::filesystem::path carried = carried_folder() / "libonnxruntime.so";
  std::error_code missing;
  if (exists(carried, missing)) return carried;
  // Our wheel carries none, and is installed beside ONNX Runtime's own.
  const auto beside = (carried_folder() / "../../../onnxruntime/capi").lexically_normal();
  for (const auto& entry : std::filesystem::directory_iterator(beside, missing)) {
    if (entry.path().filename().string().starts_with("libonnxruntime.so")) return entry.path();
  }
  return carried;
}

std::string onnxruntime_version() { return library().GetVersionString(); }

Ort::Env& ort_environment() {
  // Never destroyed: values that outlive main's locals still free their tensors through it.
  static auto* const environment = [] {
    library();
    auto* made = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "stagepipe");
    made->DisableTelemetryEvents();
    return made;
  }();
  return *environment;
}

Ort::SessionOptions ort_options(const std::string& folder, int threads) {
  std::ignore = ort_environment();
  Ort::SessionOptions options;
  options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  options.SetIntraOpNumThreads(threads);
  options.AddConfigEntry(kOrtSessionOptionsModelExternalInitializersFileFolderPath, folder.c_str());
  // Otherwise a session's threads go on spinning after a run, on cores that others need.
  options.AddConfigEntry(kOrtSessionOptionsConfigForceSpinningStop, "1");
  return options;
}

OrtFailure parse_ort_failure(std::string_view message) {
  OrtFailure failure;
  constexpr std::string_view running = "Non-zero status code returned while running ";
  if (const std::size_t last = message.rfind(running); last != none) {
    message.remove_prefix(last + running.size());
    const std::string_view op_type = take_until(message, " node. Name:'");
    failure.op_type = printable(op_type.substr(0, op_type.find(':')));  // See lowered_type.
    failure.node = take_until(message, "' Status Message: ");
  }
  for (const std::string_view preamble :
       {"Exception during initialization: ", "Exception during loading: ",
        "Failed to load model with error: ", "Fatal error: ", "This is an invalid model. "}) {
    if (message.starts_with(preamble)) message.remove_prefix(preamble.size());
  }
  std::string reason(trim(skip_source_location(message)).substr(0, 2000));
  std::ranges::replace(reason, '\n', ' ');
  failure.reason = printable(reason);
  if (reason.contains("is not a registered function/op"))
    failure.reason += "; --op-library loads your own operators";
  return failure;
}

}  // namespace stagepipe
