#include "engine/catalog/switchboard.h"

#include <ranges>

#include "base/pause.h"
#include "engine/parts.h"

namespace stagepipe {
namespace {

std::optional<Error> why_hopeless(const Call& call) {
  if (call.cancel.stop_requested()) return Error(ErrorKind::cancelled, "the client has left");
  if (call.timeout_microseconds > 0 &&
      std::cmp_greater(age_ns(call) / 1000, call.timeout_microseconds))
    return Error(ErrorKind::late,
                 "the request's timeout passed while its model was being replaced");
  return std::nullopt;
}

}  // namespace

bool Switchboard::Line::needs_terms() const {
  return is_held || !retiring.empty() ||
         std::ranges::any_of(versions | std::views::reverse | std::views::drop(1),
                             [](const auto& older) {
                               return older.second->engine->parts().pipeline.has_sequences();
                             });
}

std::vector<Catalog::Lease> Switchboard::Line::that_go_on_with(const CorrelationId& sequence,
                                                               const ModelName& model,
                                                               bool only_retiring) const {
  const auto is_of_sequence = [&](const Waiter& each) {
    return sequence_of(each.call) == sequence;
  };
  if (!sequence.is_set() || sequence == being_handed_on ||
      std::ranges::any_of(waiting, is_of_sequence))
    return {};
  std::vector<std::shared_ptr<LoadedVersion>> all = retiring;
  if (!only_retiring) all.append_range(versions | std::views::values);
  std::vector<Catalog::Lease> engines;
  for (const auto& version : all) {
    const Engine::Parts& parts = version->engine->parts();
    if ((model.version.empty() || model.version == parts.options.version) &&
        parts.pipeline.has_sequence(sequence))
      engines.push_back(version->engine);
  }
  return engines;
}

Switchboard::Switchboard(std::size_t max_waiting)
    : max_waiting_(max_waiting),
      janitor_([this](const std::stop_token& stop) { drop_hopeless(stop); }) {}

std::string Switchboard::full_name(const std::string& name) const {
  if (!name.empty()) return name;
  std::vector<std::string> names;
  for (const auto& [each, line] : lines_) {
    if (!line.versions.empty()) names.push_back(each);
  }
  if (names.size() == 1) return names.front();
  if (names.empty()) fail(ErrorKind::not_found, "no model is loaded");
  fail(ErrorKind::invalid, "several models are loaded, so name the model: {}", list(names));
}

std::expected<Catalog::Lease, Error> Switchboard::pick(const ModelName& model, const Line& line) {
  if (line.versions.empty())
    return std::unexpected(
        Error(ErrorKind::not_found, fmt::format("model {} has been unloaded", quote(model.name))));
  if (model.version.empty()) return line.versions.rbegin()->second->engine;
  std::vector<std::string> numbers;
  for (const auto& [number, version] : line.versions) {
    if (numbers.emplace_back(std::to_string(number)) == model.version) return version->engine;
  }
  return std::unexpected(Error(
      ErrorKind::not_found, fmt::format("version {} of {} is not served; these are: {}",
                                        quote(model.version), quote(model.name), list(numbers))));
}

Catalog::Lease Switchboard::find(const ModelName& model) const {
  const std::scoped_lock lock(mutex_);
  const auto line = lines_.find(full_name(model.name));
  if (line == lines_.end() || line->second.versions.empty()) return nullptr;
  std::expected<Catalog::Lease, Error> found = pick(model, line->second);
  for (const auto& old : line->second.retiring) {
    if (!found && old->engine->parts().options.version == model.version) found = old->engine;
  }
  if (!found) throw Error(found.error());
  return *std::move(found);
}

bool Switchboard::use(const Catalog::Wish& wish, Catalog::OnEngine& on_engine) {
  std::optional<Call> call;
  std::unique_lock lock(mutex_);
  const ModelName model{full_name(wish.model.name), wish.model.version};
  auto found = lines_.find(model.name);
  if (found != lines_.end() && found->second.needs_terms()) {
    lock.unlock();
    call = wish.call();
    if (call->sequence.start) abandon_earlier(sequence_of(*call), model);
    lock.lock();
    found = lines_.find(model.name);
  }
  if (found == lines_.end()) return false;
  Line& line = found->second;
  std::optional<std::expected<Catalog::Lease, Error>> engine;
  if (call && !call->sequence.start) {
    if (const auto all = line.that_go_on_with(sequence_of(*call), model, false); !all.empty())
      engine = all.back();
  }
  if (!engine && call && line.is_held && line.waiting.size() < max_waiting_) {
    line.waiting.emplace_back(model, *std::move(call), std::move(on_engine));
    ++waiting_count_;
    has_waiters_.notify_all();
    return true;
  }
  if (!engine && line.is_held) {
    engine = std::unexpected(Error(ErrorKind::overloaded,
                                   "the queue is full while the model is being replaced "
                                   "(--max-queued-requests); try again later"));
  }
  if (!engine) engine = pick(model, line);
  lock.unlock();
  on_engine(*std::move(engine));
  return true;
}

// Or a client that starts its sequences again, and ends none, would keep an old version for good.
void Switchboard::abandon_earlier(const CorrelationId& sequence, const ModelName& model) {
  std::unique_lock lock(mutex_);
  const auto line = lines_.find(model.name);
  if (line == lines_.end()) return;
  const std::vector<Catalog::Lease> leaving =
      line->second.that_go_on_with(sequence, model, !line->second.is_held);
  lock.unlock();
  for (const Catalog::Lease& engine : leaving) engine->parts().pipeline.abandon_sequence(sequence);
}

std::map<std::string, Switchboard::Versions> Switchboard::served() const {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, Versions> all;
  for (const auto& [name, line] : lines_) {
    if (!line.versions.empty()) all[name] = line.versions;
  }
  return all;
}

std::vector<Catalog::Lease> Switchboard::engines() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Catalog::Lease> all;
  for (const auto& [name, line] : lines_) {
    for (const auto& [number, version] : line.versions) all.push_back(version->engine);
  }
  return all;
}

std::vector<Catalog::Lease> Switchboard::retiring() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Catalog::Lease> all;
  for (const auto& [name, line] : lines_) {
    for (const auto& version : line.retiring) all.push_back(version->engine);
  }
  return all;
}

void Switchboard::hold(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  lines_.at(name).is_held = true;
}

// New calls go on waiting until the earlier ones are in, so a sequence's steps keep their order.
std::vector<std::shared_ptr<LoadedVersion>> Switchboard::serve(const std::string& name,
                                                               Versions versions) {
  std::unique_lock lock(mutex_);
  Line& line = lines_[name];
  std::vector<std::shared_ptr<LoadedVersion>> replaced;
  for (const auto& [number, version] : std::exchange(line.versions, std::move(versions))) {
    if (!std::ranges::contains(line.versions | std::views::values, version))
      replaced.push_back(version);
  }
  line.retiring.append_range(replaced);
  while (!line.waiting.empty()) {
    std::list<Waiter> first;
    first.splice(first.end(), line.waiting, line.waiting.begin());
    --waiting_count_;
    std::expected<Catalog::Lease, Error> engine = pick(first.front().model, line);
    line.being_handed_on = sequence_of(first.front().call);
    lock.unlock();
    first.front().on_engine(std::move(engine));
    first.clear();
    lock.lock();
  }
  line.being_handed_on = {};
  line.is_held = false;
  if (line.versions.empty() && line.retiring.empty()) lines_.erase(name);
  return replaced;
}

// A call has its ticket before its lease is dropped, and its sequence before that ticket is.
bool Switchboard::is_idle(const std::string& name, const LoadedVersion& version, bool anyway) {
  const std::scoped_lock lock(mutex_);
  const Engine::Parts& parts = version.engine->parts();
  if (!anyway && (version.engine.use_count() > 1 || parts.admission.is_any_open() ||
                  parts.pipeline.has_sequences()))
    return false;
  Line& line = lines_.at(name);
  std::erase_if(line.retiring, [&](const auto& each) { return each.get() == &version; });
  if (line.versions.empty() && line.retiring.empty()) lines_.erase(name);
  return true;
}

void Switchboard::drop_hopeless(const std::stop_token& stop) {
  while (pause_for(std::chrono::milliseconds(25), stop)) {
    std::list<Waiter> hopeless;
    std::unique_lock lock(mutex_);
    has_waiters_.wait(lock, stop, [&] { return waiting_count_ > 0; });
    for (auto& [name, line] : lines_) {
      for (auto next = line.waiting.begin(); next != line.waiting.end();) {
        if (const auto waiter = next++; why_hopeless(waiter->call))
          hopeless.splice(hopeless.end(), line.waiting, waiter);
      }
    }
    waiting_count_ -= hopeless.size();
    lock.unlock();
    for (Waiter& waiter : hopeless) {
      if (const std::optional<Error> why = why_hopeless(waiter.call))
        waiter.on_engine(std::unexpected(*why));
    }
  }
}

}  // namespace stagepipe
