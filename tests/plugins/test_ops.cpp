// Operators for the system tests and the emulated benchmarks. Each copies its first input.

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

#include <stagepipe/operator.h>

namespace stagepipe {
namespace {

std::vector<ValueType> like_first(const Node& /*node*/, std::span<const ValueType> inputs) {
  return {inputs[0]};
}

// Stands for a layer that takes `seconds`, and twice that on the rank named in STAGEPIPE_SLOW_RANK.
void sleep_for_seconds(const Node& node, std::span<const Value> inputs, Results& results) {
  const char* slow = std::getenv("STAGEPIPE_SLOW_RANK");
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (rank == nullptr) rank = std::getenv("PMI_RANK");
  const double factor =
      slow != nullptr && rank != nullptr && std::string_view(slow) == rank ? 2 : 1;
  const auto end = std::chrono::steady_clock::now() +
                   std::chrono::duration<double>(factor * node.attribute("seconds", 0.0F));
  results.set(0, inputs[0]);
  std::this_thread::sleep_until(end);
}

// Stands for a decoder's layer, which takes `alpha` seconds, and `gamma` for each token. It has the
// name of a standard operator, so that the decoder can be packed.
void sleep_by_token(const Node& node, std::span<const Value> inputs, Results& results) {
  const float seconds = node.attribute("alpha", 0.0F) +
                        node.attribute("gamma", 0.0F) * static_cast<float>(inputs[0].shape.at(1));
  results.set(0, inputs[0]);
  std::this_thread::sleep_for(std::chrono::duration<float>(seconds));
}

void crash_if_negative(const Node& /*node*/, std::span<const Value> inputs, Results& results) {
  if (inputs[0].bytes.as<const float>()[0] < 0) std::raise(SIGKILL);
  results.set(0, inputs[0]);
}

void copy(const Node& /*node*/, std::span<const Value> inputs, Results& results) {
  results.set(0, inputs[0]);
}

}  // namespace
}  // namespace stagepipe

void stagepipe_operators_v1(std::vector<stagepipe::Operator>& operators) {
  using namespace stagepipe;
  operators.push_back(
      {.domain = "local", .type = "Sleep", .infer = like_first, .compute = sleep_for_seconds});
  operators.push_back({.domain = "local",
                       .type = "CrashIfNegative",
                       .infer = like_first,
                       .compute = crash_if_negative});
  operators.push_back({.type = "Selu", .infer = like_first, .compute = sleep_by_token});
  operators.push_back(
      {.type = "Softsign", .infer = like_first, .compute = copy});  // Wrong, on purpose.
}
