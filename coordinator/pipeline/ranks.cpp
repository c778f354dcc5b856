#include "coordinator/pipeline/ranks.h"

#include <algorithm>
#include <ranges>

#include <spdlog/spdlog.h>

#include "runtime/link/frame.h"

namespace stagepipe {

using namespace std::chrono_literals;

Ranks::Ranks(std::unique_ptr<Link> control, std::chrono::duration<double> heartbeat_timeout,
             OnLost on_lost)
    : heartbeat_timeout_(heartbeat_timeout),
      on_lost_(std::move(on_lost)),
      control_(std::move(control)) {
  control_->start(
      {.on_message = [this](const Message& message) { receive(decode_control(message)); },
       .on_close =
           [this] {
             lose({ErrorKind::unavailable,
                   "the ranks have ended: one of them crashed or was killed"});
           }});
  watcher_ = std::jthread([this](const std::stop_token& stop) { watch_heartbeats(stop); });
}

Ranks::~Ranks() {
  const std::scoped_lock lock(mutex_);
  on_lost_ = nullptr;
}

std::vector<proto::Host> Ranks::wait_for_hosts(const std::stop_token& stop) {
  constexpr std::chrono::seconds timeout = 60s;
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, stop, timeout, [&] { return failure_ || ranks_.size() == rank_count_; });
  throw_if_ended(stop);
  if (ranks_.size() < rank_count_) {
    fail(ErrorKind::unavailable,
         "only {} of {} ranks answered within {} s; check that their hosts can reach each other",
         ranks_.size(), rank_count_, timeout.count());
  }
  return ranks_ | std::views::values | std::views::transform(&Rank::host) |
         std::ranges::to<std::vector>();
}

void Ranks::load(std::vector<proto::Load> loads, const std::stop_token& stop) {
  for (proto::Load& load : loads) {
    proto::Control order;
    order.set_rank(load.stage().rank());
    *order.mutable_load() = std::move(load);
    control_->send(encode(order));
  }
  std::unique_lock lock(mutex_);
  const auto loaded = [&]() -> std::size_t {
    return std::ranges::count_if(ranks_ | std::views::values, &Rank::loaded);
  };
  while (!changed_.wait_for(lock, stop, 3s, [&] { return failure_ || loaded() == rank_count_; }) &&
         !stop.stop_requested()) {
    spdlog::info("loading weights: {} of {} ranks are ready", loaded(), rank_count_);
  }
  throw_if_ended(stop);
}

proto::Report Ranks::report() {
  proto::Control question;
  question.mutable_ask_report();
  proto::Report report;
  for (const proto::Control& answer : ask_all(question)) *report.add_ranks() = answer.report();
  return report;
}

proto::Profile Ranks::profile() {
  proto::Control question;
  question.mutable_ask_profile();
  proto::Profile profile;
  for (const proto::Control& answer : ask_all(question)) profile.MergeFrom(answer.profile());
  std::map<std::string, proto::Profile::Operator> operators;
  for (const proto::Profile::Node& node : profile.nodes()) {
    proto::Profile::Operator& total = operators[node.op_type()];
    total.set_op_type(node.op_type());
    total.set_node_count(total.node_count() + 1);
    total.set_seconds(total.seconds() + node.seconds());
  }
  for (const auto& [op_type, total] : operators) *profile.add_operators() = total;
  std::ranges::stable_sort(*profile.mutable_operators(), std::greater(),
                           &proto::Profile::Operator::seconds);
  return profile;
}

std::vector<proto::Control> Ranks::ask_all(proto::Control question) {
  const std::scoped_lock one_round(question_mutex_);
  std::unique_lock lock(mutex_);
  for (auto& [number, rank] : ranks_) {
    rank.answer.reset();
    question.set_rank(number);
    control_->send(encode(question));
  }
  const auto has_answered = [](const Rank& rank) { return rank.answer.has_value(); };
  changed_.wait(lock, [&] {
    return failure_ || std::ranges::all_of(ranks_ | std::views::values, has_answered);
  });
  throw_if_ended({});
  std::vector<proto::Control> answers;
  for (const auto& [number, rank] : ranks_)
    answers.push_back(rank.answer.value_or(proto::Control()));
  return answers;
}

void Ranks::receive(proto::Control message) {
  const std::scoped_lock lock(mutex_);
  Rank& rank = ranks_[message.rank()];
  rank.silence = {};
  if (message.has_heartbeat()) return;
  if (message.has_hello()) {
    rank.host = message.hello().host();
    rank_count_ = message.hello().rank_count();
  }
  if (message.has_loaded()) rank.loaded = true;
  if (message.has_report() || message.has_profile()) rank.answer = message;
  if (message.has_failed() && !failure_)
    failure_ = from_proto(message.failed()).at(name_of(message.rank()));
  changed_.notify_all();
}

// Silence is counted in ticks, so that a pause of this process is not taken for the ranks' silence.
void Ranks::watch_heartbeats(const std::stop_token& stop) {
  constexpr std::chrono::duration<double> tick = 250ms;
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, stop, tick, [&] { return stop.stop_requested(); })) {
    for (auto& [number, rank] : ranks_) rank.silence += tick;
    const auto silent_for = [&](std::chrono::duration<double> time) {
      return std::ranges::find_if(ranks_,
                                  [&](const auto& entry) { return entry.second.silence > time; });
    };
    if (silent_for(heartbeat_timeout_) == ranks_.end()) continue;
    // Every heartbeat comes through rank 0, so if that one is gone, all fall silent at about once.
    const Error error(
        ErrorKind::unavailable,
        fmt::format("{} has not answered for {} s: it is frozen, or its host or link is down",
                    name_of(silent_for(heartbeat_timeout_ / 2)->first),
                    heartbeat_timeout_.count()));
    lock.unlock();
    lose(error);
    return;
  }
}

void Ranks::lose(const Error& error) {
  std::unique_lock lock(mutex_);
  const OnLost on_lost = std::exchange(on_lost_, nullptr);
  lock.unlock();
  if (on_lost) on_lost(error);
  lock.lock();
  if (!failure_) failure_ = error;
  changed_.notify_all();
}

void Ranks::throw_if_ended(const std::stop_token& stop) const {
  if (failure_) throw Error(*failure_);
  if (stop.stop_requested()) fail(ErrorKind::failed, "interrupted");
}

std::string Ranks::name_of(std::uint32_t rank) const {
  return fmt::format("rank {} on {}", rank, ranks_.at(rank).host.name());
}

}  // namespace stagepipe
