#pragma once

#include <chrono>
#include <expected>
#include <functional>
#include <memory>
#include <stop_token>
#include <variant>

#include "stagepipe/error.h"
#include "stagepipe/generation.h"
#include "stagepipe/status.h"
#include "stagepipe/value.h"

namespace stagepipe {

// The options of `stagepipe serve` without their dashes, as in {{"ranks", "2"}, {"memory",
// "1GiB"}}. A flag takes "true" or "false".
using OptionList = std::vector<std::pair<std::string, std::string>>;

// Runs tasks one at a time, in order. The caller may be a link's thread, so it must not block.
using Executor = std::function<void(std::move_only_function<void()>)>;

// A request's place in a sequence, for a model with `state`.
struct SequenceStep {
  std::variant<std::uint64_t, std::string> id;
  bool start = false;
  bool end = false;
};

// What any call may say, whatever it asks for.
struct Call {
  std::string label;                       // What a trace calls it.
  std::uint64_t priority = 0;              // 1 is the most urgent, and 0 comes after all others.
  std::uint64_t timeout_microseconds = 0;  // From `arrived`; then it fails as `late`. 0: none.
  std::chrono::steady_clock::time_point arrived = std::chrono::steady_clock::now();
  std::stop_token cancel;
  std::string key;  // Whose call it is. See Generation::cache_salt.
  SequenceStep sequence;
  Executor executor;  // For its replies. By default, a thread of the engine's.
  // Outputs move to the queue's memory, and count against its limit for as long as they are kept.
  // With this they stay where they arrived, and later ones wait until they are dropped.
  bool borrows_outputs = false;
};

// A model on ranks: the one way in for HTTP, the commands and your own program. Thread-safe, but
// for `start` and the destructor.
class Engine {
 public:
  // Each runs on the call's executor, and must neither throw nor wait for the engine. The last call
  // has an error, the outputs, or a token that finishes; or OnToken ends it by returning false.
  using OnOutputs = std::move_only_function<void(std::expected<NamedValues, Error>)>;
  using OnToken = std::move_only_function<bool(std::expected<NewToken, Error>)>;

  // Starts the ranks, and returns when they are ready. `model` is as on the command line.
  explicit Engine(const std::string& model, const OptionList& options = {});
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] std::vector<ValueInfo> input_info() const;
  [[nodiscard]] std::vector<ValueInfo> output_info() const;

  // These return at once. Calls that overlap keep all ranks busy.
  void infer(NamedValues inputs, Call call, OnOutputs on_outputs);
  void generate(Generation generation, Call call, OnToken on_token);

  // These block, and throw. What they return is the caller's to keep.
  [[nodiscard]] NamedValues infer(NamedValues inputs, Call call = {});
  [[nodiscard]] Tokens generate(Generation generation, Call call = {});

  [[nodiscard]] Status status() const;
  [[nodiscard]] Statistics statistics() const;

  // Refuses new calls as `draining`, and blocks until the others have had their last reply.
  // `give_up` fails them instead.
  void drain(const std::stop_token& give_up = {});

  // Fails what is left, and ends the ranks.
  void stop();

  // For stagepipe's own fronts, which listen while the model loads. The header is not installed.
  struct Parts;
  explicit Engine(std::unique_ptr<Parts> parts);
  void start(const std::stop_token& stop);
  [[nodiscard]] Parts& parts() const { return *parts_; }

 private:
  std::unique_ptr<Parts> parts_;
};

}  // namespace stagepipe
