#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <vector>

#include "graph/phase.h"
#include "proto/program.pb.h"
#include "stagepipe/session.h"
#include "tensor/exchange.h"
#include "tensor/operator_set.h"
#include "tensor/pool.h"
#include "tensor/value_map.h"

namespace stagepipe {

// The device has failed, or has had to give up caches. The runner computes no more.
struct DeviceLost : std::runtime_error {
  explicit DeviceLost(const std::string& what, std::optional<Error> error = {})
      : std::runtime_error(what), blame(std::move(error)) {}

  std::optional<Error> blame;  // For the run, if it was the cause.
};

// Runs a program's segments, each an ONNX Runtime session, over a ValueMap and a Pool.
// One thread uses it at a time.
class ProgramRunner {
 public:
  struct Options {
    int threads = 1;
    std::stop_token stop;  // Abandons loading.
    Operators operators;   // If null, those of the program's libraries.
    bool profiling = false;
    Exchange exchange;  // For a member of a tensor group.
  };

  // Which segments a run takes: from the one that begins at `from`, for as long as `goes_on` says
  // so for the position that the next begins at.
  struct Stretch {
    std::uint32_t from = 0;
    std::function<bool(std::uint32_t position)> goes_on;
    std::optional<Phase> phase;  // If given, only those of that one.
  };

  struct SegmentProfile : NodeProfile {
    bool is_on_device = false;
  };

  using Observer = std::function<void(ValueId, const Value&)>;

  // Maps the weights that the program's segments use, and no others.
  ProgramRunner(proto::Program program, std::shared_ptr<Pool> pool, const Options& options);
  ~ProgramRunner();
  ProgramRunner(const ProgramRunner&) = delete;
  ProgramRunner& operator=(const ProgramRunner&) = delete;

  // Takes inputs from `values`, adds results, and releases each value after its last use. Other
  // values stay untouched. `stop` ends the run at the next node, with `timed_out`.
  // After an Error, `values` holds leftovers and the session is as good as before. It may also
  // throw DeviceLost. If `next` has the values of the next run, a device is sent those meanwhile.
  void run(ValueMap& values, const std::stop_token& stop = {}, const Observer& observer = {},
           const NumberedValues& next = {});
  void run(ValueMap& values, const std::stop_token& stop, const Stretch& stretch,
           const NumberedValues& next);

  // One entry for each segment, if profiling is on. Thread-safe.
  [[nodiscard]] std::vector<SegmentProfile> profile() const;
  // Of a packed decoder's caches, what has been written to. Thread-safe.
  [[nodiscard]] std::uint64_t used_cache_bytes() const;
  // The nodes that the program's device leaves to the CPU.
  [[nodiscard]] std::vector<std::string> cpu_nodes() const;

 private:
  class Segments;
  std::unique_ptr<Segments> segments_;
};

}  // namespace stagepipe
