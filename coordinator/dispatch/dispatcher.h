#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "coordinator/dispatch/activity.h"
#include "coordinator/dispatch/renumbering.h"
#include "coordinator/dispatch/request.h"
#include "coordinator/dispatch/rings.h"
#include "coordinator/dispatch/scheduler.h"
#include "link/frame.h"
#include "proto/plan.pb.h"

namespace stagepipe {

// Carries out the Scheduler's decisions on the frames link to rank 0. It outlives any one job, and
// keeps each request until its reply, in case it has to run again. Thread-safe.
class Dispatcher {
 public:
  struct Connection {
    Link* frames = nullptr;  // Not started yet. It must live until `detach`, and not outlive this.
    std::function<void(const CorrelationId&)> abandon;
    Renumbering renumbering;
  };

  // The results of requests that are cut into pieces are put together in `pool`.
  Dispatcher(std::shared_ptr<Pool> pool, Activity& activity)
      : pool_(std::move(pool)), activity_(activity) {}

  RequestId submit(Request request, OnResult on_result);
  // Unless it has its result already, it gets `cancelled` now, and the ranks skip what is left.
  void cancel(RequestId request);

  // Blocks for the answer, and throws its error.
  [[nodiscard]] NumberedValues run(Request request);

  void attach(Connection connection, const proto::Plan& plan, std::size_t max_batch);
  void detach(Scheduler::Detached how);
  // Returns the present rings. `watcher` gets all later ones, on the thread that attaches them.
  [[nodiscard]] Rings watch(std::function<void(const Rings&)> watcher);

  // Lets no microbatch in until the next `attach`, and blocks until the others are back.
  void empty_the_rings(const std::stop_token& stop);

  // For a microbatch that will never come back.
  void give_up_on(const CorrelationId& microbatch, const Error& error);

  void refuse(Scheduler::Refused refusal);

  // Drops the requests whose deadline has passed or whose client has left. Call it often.
  void tick();

  // Why a request would be refused now.
  [[nodiscard]] std::optional<Error> refusal() const;

  [[nodiscard]] bool is_idle() const;
  [[nodiscard]] std::size_t waiting() const;
  [[nodiscard]] std::size_t window() const;

  [[nodiscard]] Activity& activity() const { return activity_; }
  [[nodiscard]] std::uint64_t epoch() const;
  // Of each ring that was attached last.
  [[nodiscard]] std::vector<std::size_t> depths() const;

 private:
  struct Entry {
    Request request;
    OnResult on_result;
    std::size_t rows = 1;
    bool has_rows = false;  // If not, it is never merged or cut.
    std::int64_t submitted_ns = 0;
    std::int64_t dispatched_ns = 0;
    std::map<std::size_t, NumberedValues> collected;  // By first row.
    std::optional<Error> error;
    std::shared_ptr<const proto::FrameMetadata> metadata;  // These two as in Answer.
    std::uint64_t microbatch = 0;
  };

  void receive(Message message);
  void handle(std::unique_lock<std::mutex>& lock, Scheduler::Event event,
              const Frame* result = nullptr, std::size_t output_rows = 0);
  void send(const Scheduler::Dispatch& dispatch, std::int64_t now_ns);
  void collect(const Scheduler::Collect& collect, const Frame& result, std::size_t output_rows);
  [[nodiscard]] Result answer(Entry& entry, std::int64_t now_ns, bool has_others) const;

  std::shared_ptr<Pool> pool_;
  std::shared_ptr<Pool> merged_pool_ =
      std::make_shared<Pool>(Pool::Options{.max_idle_bytes = 0});  // The window bounds it.
  Activity& activity_;
  mutable std::mutex mutex_;
  std::condition_variable_any rings_emptied_;
  Scheduler scheduler_;
  Connection connection_;
  Rings rings_;
  std::function<void(const Rings&)> watcher_;
  std::size_t max_batch_ = 0;
  std::unordered_map<RequestId, Entry> entries_;
  std::unordered_map<CorrelationId, TraceSpan> spans_;
  std::uint64_t submitted_count_ = 0;
};

}  // namespace stagepipe
