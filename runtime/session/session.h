#pragma once

#include <memory>
#include <stop_token>

#include "runtime/memory/pool.h"
#include "runtime/value/value_map.h"

namespace stagepipe {

namespace proto {
class Program;
}

// Runs a program's steps, each an ONNX Runtime session, over a ValueMap and a Pool.
// One thread uses it at a time.
class Session {
 public:
  struct Options {
    int threads = 1;
    std::stop_token stop;  // Abandons loading.
  };

  // Maps the weights that the program's steps use, and no others.
  Session(const proto::Program& program, std::shared_ptr<Pool> pool, const Options& options);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Takes inputs from `values`, adds results, and releases each value after its last use. Other
  // values stay untouched. `stop` ends the run at the next node, with `timed_out`.
  // After an Error, `values` holds leftovers and the session is as good as before.
  void run(ValueMap& values, const std::stop_token& stop = {});

 private:
  class Steps;
  std::unique_ptr<Steps> steps_;
};

}  // namespace stagepipe
