#pragma once

#include <shared_mutex>

#include "engine/catalog/one_model.h"
#include "python/mailbox.h"
#include "server/api/service.h"
#include "server/openai/front.h"

namespace stagepipe {

// An engine and its fronts, as Python uses them. It knows nothing of Python. Thread-safe.
class Core {
 public:
  // Each call has a number of the caller's, and is answered in the mailbox.
  static constexpr std::uint64_t stop_request = 0;  // For a client's wish that the server stop.

  Core() = default;
  // In a process that was forked from its maker, it has no threads to end, and is left as it is.
  ~Core();
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  [[nodiscard]] Mailbox& mailbox() const { return *mailbox_; }

  // These block. `interrupt` ends them early.
  void start(const std::string& model, const OptionList& options);
  [[nodiscard]] std::string plan_json(const std::string& model, const OptionList& options) const;
  void close();  // Calls that are open are answered first.
  void interrupt() { interrupted_.request_stop(); }

  // For what a call's inputs point into.
  [[nodiscard]] std::shared_ptr<const void> loan_for(std::uint64_t number) const;

  // These either throw, or answer.
  void infer(std::uint64_t number, NamedValues inputs, Call call);
  void generate(std::uint64_t number, const std::string& json, Call call);
  void post(std::uint64_t number, const std::string& route, const std::string& json, Call call);

  // Its URL, and where gRPC is.
  [[nodiscard]] std::pair<std::string, std::string> serve(const OptionList& options);
  [[nodiscard]] std::string report_json();

  // Calls `look` with the engine. Throws `draining` once it is closed.
  auto with_engine(const auto& look) {
    const std::shared_lock lock(mutex_);
    if (!front_) fail(ErrorKind::draining, "the pipeline is closed");
    return look(*engine_);
  }

 private:
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  pid_t maker_ = getpid();
  std::stop_source interrupted_;
  std::mutex closing_mutex_;
  std::shared_mutex mutex_;  // For the rest.
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<OneModel> catalog_;
  std::unique_ptr<Service> service_;
  std::unique_ptr<OpenAiFront> front_;
};

}  // namespace stagepipe
