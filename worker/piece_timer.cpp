#include "worker/piece_timer.h"

#include "base/clock.h"
#include "base/process_memory.h"
#include "link/frame.h"
#include "runtime/program_runner.h"
#include "worker/budget.h"

namespace stagepipe {

std::vector<double> time_pieces(proto::Trial trial, WeightSupply& weights,
                                const std::stop_token& stop) {
  if (trial.pieces().empty()) return {};
  map_large_allocations();
  proto::Load load;
  *load.mutable_stage() = trial.stage();
  const auto pool = std::make_shared<Pool>(
      Pool::Options{.limit_bytes = pool_options_for_loading(load).limit_bytes});
  Message message{.header = trial.frame_header()};
  for (const std::string& bytes : trial.frame_payload())
    message.payload.push_back(copy_into(*pool, bytes));
  NumberedValues inputs = decode_frame(std::move(message), "").values;

  std::vector<double> medians;
  for (proto::Program& piece : *trial.mutable_pieces()) {
    const std::unique_ptr<WeightCache> held = weights.provide(piece, stop);
    pool->configure({.limit_bytes = pool->options().limit_bytes, .max_idle_bytes = 0});
    ProgramRunner runner(piece, pool,
                         {.threads = static_cast<int>(trial.stage().threads()), .stop = stop});
    pool->configure({.limit_bytes = pool->options().limit_bytes});
    ValueMap values;
    std::array<double, 4> seconds{};
    for (double& took : seconds) {
      values.remove_all();
      values.extend(inputs);
      const std::int64_t start = steady_nanoseconds();
      runner.run(values, stop);
      took = to_seconds(steady_nanoseconds() - start);
    }
    std::sort(seconds.begin() + 1, seconds.end());  // The first run only warms up.
    medians.push_back(seconds[2]);
    inputs = values.remove_all();
  }
  return medians;
}

}  // namespace stagepipe
