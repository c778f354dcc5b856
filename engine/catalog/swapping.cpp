// How a Repository follows its folder: loading, changing places, retiring and polling.
#include <ranges>

#include <spdlog/spdlog.h>

#include "base/pause.h"
#include "base/process_memory.h"
#include "engine/catalog/repository.h"
#include "engine/catalog/version_options.h"
#include "engine/parts.h"
#include "graph/row_mixing.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;

constexpr auto drain_limit = 10min;  // Then an old version's calls and sequences fail.
// For a polled model that failed for no fault of its files. It doubles, as each try may hold calls.
constexpr auto retry_pause = 30s;

std::string label_of(const EngineOptions& options) {
  return fmt::format("{} version {}", quote(options.name), options.version);
}

}  // namespace

// Makes what is served of a model what its folder says now. If it throws, nothing has changed.
void Repository::bring_up_to_date(const std::string& name) try {
  const ModelSnapshot snapshot = look_at_model(options_.folder, name);
  check_model_name(name, "give its folder another name");
  swap_in(name, snapshot);
  note(name, std::nullopt);
} catch (const std::exception& exception) {
  const Error error = to_error(exception);
  if (error.kind() == ErrorKind::not_found) {
    note(name, std::nullopt);
    throw;
  }
  std::unique_lock lock(mutex_);
  Entry& entry = notes_[name];
  entry = {as_utf8(name), entry.state == "LOADING" ? entry.version : "", "UNAVAILABLE",
           as_utf8(error.what())};
  const std::string place =
      "model " + quote(name) + (entry.version.empty() ? "" : " version " + entry.version);
  lock.unlock();
  if (has_started_ && !closing_.stop_requested())
    spdlog::error("{} is not loaded: {}", place, error.what());
  throw error.at(place);
}

void Repository::swap_in(const std::string& name, const ModelSnapshot& snapshot) {
  if (!snapshot.written_file.empty())
    fail(ErrorKind::unavailable, "{} is still being written",
         quote(snapshot.written_file.string()));
  ConfigFile file = read_config_file(snapshot);
  const Switchboard::Versions before = switchboard_.served()[name];
  Switchboard::Versions after;
  std::map<std::uint64_t, EngineOptions> fresh;
  for (const std::uint64_t number : versions_to_serve(file.config, snapshot)) {
    const auto old = before.find(number);
    if (old != before.end() && old->second->stamp == snapshot.versions.at(number).stamp &&
        old->second->engine->status().state != EngineState::failed)
      after.insert(*old);
    else
      fresh.emplace(number, options_for_version(defaults_, snapshot, number, file));
  }
  if (!file.config.version_policy().has_specific())
    check_copies_have_ended(before, fresh, snapshot);
  if (!fresh.empty() && !file.ignored.empty())
    spdlog::info("model {}: its config.pbtxt has settings that are ignored: {}", quote(name),
                 printable(list(file.ignored, 50)));

  Swap swap{name};
  for (const auto& [number, version] : before) {
    if (!after.contains(number))
      swap.replaced.emplace_back(version)->account->set_standing(Ledger::Standing::replaced);
  }
  try {
    for (auto& [number, options] : fresh) {
      note(name, Entry{name, options.version, "LOADING"});
      (after[number] = start_version(std::move(options), swap))->stamp =
          snapshot.versions.at(number).stamp;
    }
    const ModelSnapshot now = look_at_model(options_.folder, name);
    for (const std::uint64_t number : fresh | std::views::keys) {
      if (!now.versions.contains(number) || now.versions.at(number) != snapshot.versions.at(number))
        fail(ErrorKind::unavailable, "its files changed while it was loading; load it again");
    }
  } catch (...) {
    after.clear();
    for (const Version& version : swap.replaced) {
      version->account->set_standing(Ledger::Standing::staying);
      if (swap.has_suspended && !closing_.stop_requested())
        version->engine->parts().pipeline.resume();
      if (swap.has_suspended && closing_.stop_requested()) version->engine->stop();
    }
    switchboard_.serve(name, before);
    throw;
  }
  retire(name, switchboard_.serve(name, std::move(after)), nullptr);
}

// A slow copy has pauses between files, in which its folder looks finished to polling.
void Repository::check_copies_have_ended(const Switchboard::Versions& served,
                                         const std::map<std::uint64_t, EngineOptions>& fresh,
                                         const ModelSnapshot& snapshot) {
  if (options_.mode != RepositoryOptions::Mode::poll || served.empty()) return;
  const auto& [highest, version] = *served.rbegin();
  for (const auto& [number, options] : fresh) {
    note(options.name, Entry{options.name, options.version, "LOADING"});
    if (number >= highest) check_is_whole(version->engine->parts().options, options, snapshot);
  }
}

Repository::Version Repository::start_version(EngineOptions options, Swap& swap) {
  const std::string label = label_of(options);
  spdlog::info("loading {}", label);
  auto version = std::make_shared<LoadedVersion>();
  version->account = std::make_unique<Ledger::Account>(
      *ledger_, options.name, label,
      [this, &swap](bool of_replaced) { make_room(swap, of_replaced); });
  options.pipeline.account = version->account.get();
  options.pipeline.log_prefix = label + ": ";
  try {
    version->engine =
        std::make_shared<Engine>(std::make_unique<Engine::Parts>(options, closing_.get_token()));
    version->engine->start(closing_.get_token());
  } catch (const Error& error) {
    // Triton merges whatever it is told to. We do so only where that changes no answer.
    const std::uint32_t rows = options.declared.max_batch_size();
    if (rows == 0 || options.plan().max_batch == 0 ||
        !std::string_view(error.what()).contains("--max-batch"))
      throw;
    spdlog::warn("{}: its dynamic_batching is ignored: {}", label, error.what());
    version.reset();
    options.plan().max_batch = 0;
    options.plan().sizes.shapes = with_rows(options.plan().sizes.shapes, rows);
    return start_version(std::move(options), swap);
  }
  check_declared_ports(*version->engine);
  spdlog::info("{} is ready", label);
  return version;
}

// It runs on the new version's thread, while `control_` waits for that one.
void Repository::make_room(Swap& swap, bool of_replaced) {
  retirements_.clear();
  if (of_replaced && !swap.replaced.empty() && !swap.has_suspended) {
    spdlog::info(
        "model {}: there is no room for both versions, so requests wait while they change places",
        quote(swap.name));
    switchboard_.hold(swap.name);
    for (const Version& version : swap.replaced) std::ignore = wait_until_idle(swap.name, *version);
    throw_if_stopped(closing_.get_token());
    swap.has_suspended = true;
    for (const Version& version : swap.replaced) {
      version->engine->parts().pipeline.suspend();
      version->account->release();
    }
  }
  throw_if_stopped(closing_.get_token());
}

// False if the repository closes first.
bool Repository::wait_until_idle(const std::string& name, const LoadedVersion& version) {
  const auto deadline = std::chrono::steady_clock::now() + drain_limit;
  while (!switchboard_.is_idle(name, version, std::chrono::steady_clock::now() > deadline)) {
    if (!pause_for(10ms, closing_.get_token())) return false;
  }
  return true;
}

void Repository::retire(const std::string& name, const std::vector<Version>& versions,
                        OnDone on_done) {
  retirements_.remove_if(
      [](const std::future<void>& each) { return each.wait_for(0s) == std::future_status::ready; });
  for (const Version& version : versions) version->account->set_standing(Ledger::Standing::leaving);
  retirements_.push_back(std::async(
      std::launch::async, [this, name, versions, on_done = std::move(on_done)]() mutable {
        for (const Version& version : versions) {
          if (!wait_until_idle(name, *version)) break;
          const std::string label = label_of(version->engine->parts().options);
          version->engine->stop();
          // After the limit, some calls may still be on their way to a refusal.
          while (version->engine.use_count() > 1) std::this_thread::sleep_for(10ms);
          version->engine->parts().admission.wait_until_none_is_open();
          version->engine.reset();
          version->account.reset();
          trim_heap();
          spdlog::info("{} is unloaded", label);
        }
        if (on_done) on_done(std::nullopt);
      }));
}

void Repository::poll(bool is_first) try {
  const std::vector<std::string> names = model_names_in(options_.folder);
  for (const std::string& name : names) poll_model(name, is_first);
  std::erase_if(sightings_, [&](auto& entry) {
    auto& [name, sighting] = entry;
    // It has to be gone twice: a folder may be moved away just before another takes its place.
    if (std::ranges::contains(names, name) || std::exchange(sighting.seen, {})) return false;
    note(name, std::nullopt);
    retire(name, switchboard_.serve(name, {}), nullptr);
    return true;
  });
} catch (const Error& error) {
  if (is_first) throw;
  spdlog::warn("the models stay as they are: {}", error.what());
}

// A change is taken once two looks in a row agree, and nothing is open for writing.
void Repository::poll_model(const std::string& name, bool is_first) {
  Sighting& sighting = sightings_[name];
  ModelSnapshot now;
  try {
    now = look_at_model(options_.folder, name);
  } catch (const Error& error) {
    now.folder = error.what();  // Loading says why, once.
  }
  if (!now.written_file.empty() &&
      (!sighting.seen || sighting.seen->written_file != now.written_file)) {
    spdlog::info("model {} waits until {} is closed", quote(name),
                 quote(now.written_file.string()));
  }
  const bool is_steady = std::exchange(sighting.seen, now) == now || is_first;
  if (!is_steady || !now.written_file.empty() || closing_.stop_requested() ||
      (sighting.tried == now && std::chrono::steady_clock::now() < sighting.retry))
    return;
  const int failures = sighting.tried == now ? sighting.failures : 0;
  sighting = {now, now, std::min(failures + 1, 12)};
  try {
    bring_up_to_date(name);
  } catch (const Error& error) {
    if (is_first) spdlog::error("{}", error.what());
    if (error.kind() != ErrorKind::invalid && error.kind() != ErrorKind::unsupported)
      sighting.retry = std::chrono::steady_clock::now() + retry_pause * (1 << failures);
  }
}

}  // namespace stagepipe
