#include "coordinator/ranks/ranks.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include <spdlog/spdlog.h>

#include "base/build_id.h"
#include "base/byte_size.h"
#include "base/clock.h"
#include "link/control.h"
#include "link/frame.h"

namespace stagepipe {

using namespace std::chrono_literals;

Ranks::Ranks(std::unique_ptr<Link> control, std::chrono::duration<double> heartbeat_timeout,
             Listener listener)
    : heartbeat_timeout_(heartbeat_timeout),
      listener_(std::move(listener)),
      control_(std::move(control)) {
  control_->start(
      {.on_message = [this](const Message& message) { receive(decode_control(message)); },
       .on_close =
           [this] {
             have_ended_ = true;
             lose({ErrorKind::unavailable,
                   "the ranks have ended: one of them crashed or was killed, and mpirun's output "
                   "may say which"});
           }});
  watcher_ = std::jthread([this](const std::stop_token& stop) { watch_heartbeats(stop); });
}

void Ranks::stop_watching() {
  const std::scoped_lock lock(lost_mutex_);
  listener_.on_lost = nullptr;
}

void Ranks::close() {
  stop_watching();
  std::unique_lock lock(mutex_);
  if (!failure_) failure_ = Error(ErrorKind::unavailable, "the ranks are stopping");
  changed_.notify_all();
  lock.unlock();
  control_->close();
}

std::vector<proto::Host> Ranks::wait_for_hosts(const std::stop_token& stop) {
  constexpr std::chrono::seconds timeout = 15s;
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, stop, timeout, [&] { return failure_ || ranks_.size() == rank_count_; });
  throw_if_ended(stop);
  if (ranks_.size() < rank_count_) {
    fail(ErrorKind::unavailable,
         "only {} of {} ranks answered within {} s; check that their hosts can reach each other",
         ranks_.size(), rank_count_, timeout.count());
  }
  const std::string build = build_id();
  std::vector<proto::Host> hosts;
  for (const auto& [number, rank] : ranks_) {
    if (rank.hello.build() != build) {
      fail(ErrorKind::invalid,
           "{} runs another build of stagepipe ({}, not {}); copy the same installation to every "
           "host",
           name_of(number), rank.hello.build(), build);
    }
    hosts.push_back(rank.hello.host());
  }
  return hosts;
}

void Ranks::set_up(proto::Setup setup) {
  const std::scoped_lock lock(mutex_);
  proto::Control order;
  *order.mutable_setup() = std::move(setup);
  order.mutable_setup()->set_heartbeat_timeout_seconds(heartbeat_timeout_.count());
  order.mutable_setup()->set_first_host(ranks_.at(0).hello.host().name());
  for (const auto& [number, rank] : ranks_) {
    order.set_rank(number);
    control_->send(encode(order));
  }
  ping_all();
}

void Ranks::load(std::vector<proto::Load> loads, std::chrono::duration<double> timeout,
                 const std::stop_token& stop) {
  for (proto::Load& load : loads) {
    proto::Control order;
    order.set_rank(load.stage().rank());
    *order.mutable_load() = std::move(load);
    control_->send(encode(order));
  }
  std::unique_lock lock(mutex_);
  const auto has_ended = [&] {
    return failure_ || std::ranges::all_of(ranks_ | std::views::values, &Rank::loaded);
  };
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!changed_.wait_for(lock, stop, std::min<std::chrono::duration<double>>(2s, timeout),
                            has_ended) &&
         !stop.stop_requested()) {
    log_progress();
    if (std::chrono::steady_clock::now() < deadline) continue;
    const auto late =
        std::ranges::find_if(ranks_, [](const auto& entry) { return !entry.second.loaded; });
    fail(ErrorKind::timed_out, "{} has not loaded its stage within {} s; raise --start-timeout",
         name_of(late->first), timeout.count());
  }
  throw_if_ended(stop);
  ping_all();
}

void Ranks::log_progress() const {
  std::uint64_t fetched = 0;
  std::uint64_t wanted = 0;
  for (const auto& [number, rank] : ranks_) {
    fetched += rank.heartbeat.report().fetched_bytes();
    wanted += rank.heartbeat.bytes_to_fetch();
  }
  spdlog::info("loading weights: {} of {} ranks are ready{}",
               std::ranges::count_if(ranks_ | std::views::values, &Rank::loaded), rank_count_,
               wanted > 0 ? fmt::format("; {} of {} sent to hosts that lack them",
                                        format_bytes(fetched), format_bytes(wanted))
                          : "");
}

proto::Report Ranks::report() {
  proto::Report report;
  for (const proto::Control& answer :
       ask_all([](std::uint32_t, proto::Control& question) { question.mutable_ask_report(); }))
    *report.add_ranks() = answer.report();
  return report;
}

// In two turns, or a rank's receipts would wait behind its own probe.
std::vector<double> Ranks::measure_links(const std::stop_token& stop) {
  std::vector<double> rates;
  for (const std::uint32_t turn : {0, 1}) {
    const std::vector<proto::Control> answers =
        ask_all([&](std::uint32_t rank,
                    proto::Control& order) { order.set_measure_link(rank % 2 == turn); },
                stop);
    rates.resize(answers.size());
    for (const proto::Control& answer : answers)
      rates[answer.rank()] += answer.measurement().link_bytes_per_second();
  }
  return rates;
}

void Ranks::list_devices(std::vector<proto::Host>& hosts,
                         const std::function<bool(std::uint32_t)>& wants,
                         const std::stop_token& stop) {
  for (const proto::Control& answer : ask_all(
           [&](std::uint32_t rank, proto::Control& order) { order.set_list_devices(wants(rank)); },
           stop)) {
    if (wants(answer.rank()))
      *hosts[answer.rank()].mutable_devices() = answer.measurement().devices();
  }
}

std::vector<std::string> Ranks::try_device(std::uint32_t rank, const proto::Program& program,
                                           const std::stop_token& stop) {
  const std::vector<proto::Control> answers = ask_all(
      [&](std::uint32_t each, proto::Control& order) {
        *order.mutable_try_device() = each == rank ? program : proto::Program();
      },
      stop);
  return answers[rank].measurement().cpu_nodes() | std::ranges::to<std::vector>();
}

proto::Report Ranks::last_report() {
  const std::scoped_lock lock(mutex_);
  proto::Report report;
  for (const auto& [number, rank] : ranks_) {
    if (rank.heartbeat.has_report()) *report.add_ranks() = rank.heartbeat.report();
  }
  return report;
}

void Ranks::abandon(const CorrelationId& microbatch) {
  proto::Control order;
  order.set_abandon(microbatch.saved());
  control_->send(encode(order));
}

proto::Profile Ranks::profile() {
  proto::Profile profile;
  for (const proto::Control& answer :
       ask_all([](std::uint32_t, proto::Control& question) { question.mutable_ask_profile(); }))
    profile.MergeFrom(answer.profile());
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

std::vector<proto::Control> Ranks::ask_all(const Ask& ask, const std::stop_token& stop) {
  const std::scoped_lock one_round(question_mutex_);
  std::unique_lock lock(mutex_);
  for (auto& [number, rank] : ranks_) {
    rank.answer.reset();
    proto::Control question;
    question.set_rank(number);
    ask(number, question);
    control_->send(encode(question));
  }
  const auto has_answered = [](const Rank& rank) { return rank.answer.has_value(); };
  changed_.wait(lock, stop, [&] {
    return failure_ || std::ranges::all_of(ranks_ | std::views::values, has_answered);
  });
  throw_if_ended(stop);
  std::vector<proto::Control> answers;
  answers.reserve(ranks_.size());
  for (const auto& [number, rank] : ranks_)
    answers.push_back(rank.answer.value_or(proto::Control()));
  return answers;
}

void Ranks::lose_rank(const proto::Control& message) {
  std::unique_lock lock(mutex_);
  const std::string name = name_of(message.rank());
  lock.unlock();
  const auto blame = [&](const std::string& microbatch, const Error& error) {
    if (listener_.on_blame) listener_.on_blame(CorrelationId::from_saved(microbatch), error);
  };
  const proto::DeviceLoss& loss = message.lost_device();
  const std::string why =
      name + (message.has_stuck() ? " is stuck in a kernel, long past --step-timeout"
                                  : ": " + loss.what());
  if (message.has_stuck()) blame(message.stuck(), {ErrorKind::timed_out, why});
  if (loss.has_blame()) blame(loss.microbatch(), from_proto(loss.blame()).at(name));
  lose({ErrorKind::unavailable, why});
}

void Ranks::receive(proto::Control message) {
  if (message.has_stuck() || message.has_lost_device()) return lose_rank(message);
  const std::scoped_lock lock(mutex_);
  Rank& rank = ranks_[message.rank()];
  rank.silence = {};
  if (message.has_heartbeat()) {
    rank.heartbeat = std::move(*message.mutable_heartbeat());
    for (const std::uint32_t other : rank.heartbeat.heard_from()) {
      if (const auto heard = ranks_.find(other); heard != ranks_.end()) heard->second.silence = {};
    }
    return;
  }
  if (message.has_ping()) read_clock(message.rank(), message.ping());
  if (message.has_hello()) {
    rank.hello = message.hello();
    rank_count_ = message.hello().rank_count();
  }
  if (message.has_loaded()) rank.loaded = true;
  if (message.has_report()) *rank.heartbeat.mutable_report() = message.report();
  if (message.has_report() || message.has_profile() || message.has_measurement())
    rank.answer = message;
  if (message.has_failed() && !failure_)
    failure_ = from_proto(message.failed()).at(name_of(message.rank()));
  changed_.notify_all();
}

// The quickest round trip bounds a clock best. Older ones count for less, since clocks drift.
void Ranks::read_clock(std::uint32_t number, const proto::Ping& ping) {
  const std::int64_t now = steady_nanoseconds();
  const auto round_trip = static_cast<double>(now - ping.sent_ns());
  double& best = ranks_.at(number).best_ping_nanoseconds;
  best *= 1.1;
  if (round_trip > best || !listener_.on_clock) return;
  best = round_trip;
  const bool is_our_clock = ping.sent_ns() <= ping.answered_ns() && ping.answered_ns() <= now;
  listener_.on_clock(number,
                     is_our_clock ? 0 : ping.answered_ns() - std::midpoint(ping.sent_ns(), now));
}

void Ranks::ping_all() {
  for (const auto& [number, rank] : ranks_) {
    proto::Control order;
    order.set_rank(number);
    order.mutable_ping()->set_sent_ns(steady_nanoseconds());
    control_->send(encode(order));
  }
}

// Silence is counted in ticks, so that a pause of this process is not taken for the ranks' silence.
void Ranks::watch_heartbeats(const std::stop_token& stop) {
  constexpr std::chrono::duration<double> tick = 250ms;
  std::unique_lock lock(mutex_);
  for (int ticks = 1; !changed_.wait_for(lock, stop, tick, [&] { return stop.stop_requested(); });
       ++ticks) {
    if (ticks % 8 == 0) ping_all();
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
  {
    const std::scoped_lock once(lost_mutex_);
    if (const auto on_lost = std::exchange(listener_.on_lost, nullptr)) on_lost(error);
  }
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = error;
  changed_.notify_all();
}

void Ranks::throw_if_ended(const std::stop_token& stop) const {
  if (failure_) throw Error(*failure_);
  throw_if_stopped(stop);
}

std::string Ranks::name_of(std::uint32_t rank) const {
  return fmt::format("rank {} on {}", rank, ranks_.at(rank).hello.host().name());
}

}  // namespace stagepipe
