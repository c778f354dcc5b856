// session_bench MODEL: a Session's time over plain ONNX Runtime's, on one thread, taking turns.
// Also checks the memory estimate against the measured peak. Exits with 1 if either misses.

#include "stagepipe/session.h"

#include <algorithm>
#include <chrono>

#include <fmt/format.h>
#include <onnxruntime_cxx_api.h>

#include "backend/ort/environment.h"
#include "backend/ort/tensors.h"
#include "graph/input_shapes.h"

namespace stagepipe {
namespace {

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

int compare_with_plain(const char* model) {
  Session ours(model, {.threads = 1});
  const InputShapes shapes = choose_input_shapes(ours.input_info(), {});
  NamedValues inputs;
  for (const auto& [name, type] : ours.input_info())
    inputs.push_back({name, make_value(type.element, shapes.at(name))});

  Ort::Env& environment = ort_environment();
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  Ort::Session plain(environment, model, options);
  Ort::IoBinding binding(plain);
  for (const auto& [name, value] : inputs) binding.BindInput(name.c_str(), to_ort(value));
  for (const std::string& name : ours.output_names())
    binding.BindOutput(name.c_str(),
                       Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));

  std::vector<double> ratios(101);
  for (double& ratio : ratios) {
    ratio = seconds_for([&] { std::ignore = ours.run(inputs); });
    ratio /= seconds_for([&] { plain.Run(Ort::RunOptions(), binding); });
  }
  std::ranges::sort(ratios);
  fmt::println("time over plain ONNX Runtime's: median {:.3f}, quartiles {:.3f} and {:.3f}",
               ratios[50], ratios[25], ratios[75]);

  Session stepwise(model, {.one_node_per_step = true});
  std::ignore = stepwise.run(inputs);
  const std::uint64_t estimate =
      stepwise.estimated_memory_bytes({.shapes = shapes}).value_or(MemoryEstimate()).bytes;
  fmt::println("values: estimated {} bytes, measured {}", estimate, stepwise.peak_value_bytes());
  return ratios[50] <= 1.02 && estimate == stepwise.peak_value_bytes() ? 0 : 1;
}

}  // namespace
}  // namespace stagepipe

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("usage: session_bench MODEL");
    return stagepipe::compare_with_plain(argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 2;
  }
}
