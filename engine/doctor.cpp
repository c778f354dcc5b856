#include "engine/doctor.h"

#include <ranges>

#include "backend/device/providers.h"
#include "base/build_id.h"
#include "base/printable.h"
#include "base/words.h"
#include "coordinator/launch/remote_shell.h"
#include "engine/launch.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;

class Doctor {
 public:
  Doctor(const EngineOptions& options, const OnFinding& on_finding, std::stop_token stop)
      : options_(options), on_finding_(on_finding), stop_(std::move(stop)) {}

  bool examine() {
    LaunchedJob::Options options = launch_options(options_, 1);
    options.rank_count = options_.rank_count.value_or(std::max(count_ranks(options.hosts), 1U));
    check_choices(options_.pipeline.plan.resources, options.rank_count);
    LaunchedJob job(options);
    job.leave_out(find_unfit_hosts(job.other_hosts(), options.program));
    try {
      Uplink uplink = job.connect(stop_);
      Ranks ranks(std::move(uplink.control), 5s, {});
      check_ranks(ranks);
    } catch (const Error& error) {
      if (stop_.stop_requested()) throw;
      say("FAIL", "MPI",
          fmt::format(
              "{}. If hosts have several networks, name one in OMPI_MCA_btl_tcp_if_include; a "
              "firewall must let them reach each other on any port",
              error.what()));
    }
    job.end(has_failed_ ? Job::Ending::forced : Job::Ending::orderly);
    return !has_failed_;
  }

 private:
  void say(std::string_view verdict, std::string_view subject, std::string_view text) {
    has_failed_ = has_failed_ || verdict == "FAIL";
    on_finding_(verdict, subject, text);
  }

  Job::Hosts find_unfit_hosts(const Job::Hosts& hosts, const std::string& program) {
    const Job::Hosts reached = hosts_that_run(hosts, "true", 10s, stop_);
    const Job::Hosts running =
        hosts_that_run(reached, shell_word(program) + " --version", 10s, stop_);
    const Job::Hosts matching = hosts_that_run(
        running, fmt::format("{} --version | grep -q {}", shell_word(program), build_id()), 10s,
        stop_);
    Job::Hosts unfit;
    for (const std::string& host : hosts) {
      if (!reached.contains(host)) {
        say("FAIL", host,
            fmt::format("it cannot be reached; `ssh {} true` must work without any question",
                        host));
      } else if (!running.contains(host)) {
        say("FAIL", host,
            fmt::format("{} does not run there; copy the whole installation to the same path",
                        quote(program)));
      } else if (!matching.contains(host)) {
        say("FAIL", host, "it has another build of stagepipe; copy this installation over it");
      } else {
        say("ok", host, "answers, with the same build");
      }
      if (!matching.contains(host)) unfit.insert(host);
    }
    return unfit;
  }

  void check_ranks(Ranks& ranks) {
    std::vector<proto::Host> hosts = ranks.wait_for_hosts(stop_);
    say("ok", "MPI",
        fmt::format("{} started, all of build {}", count_of(hosts.size(), "rank"), build_id()));
    proto::Setup setup;
    if (!options_.pipeline.cache_folder.empty())
      setup.set_cache_folder(std::filesystem::absolute(options_.pipeline.cache_folder).string());
    ranks.set_up(setup);
    const auto caches = ranks.ask_all(
        [](std::uint32_t, proto::Control& order) { order.mutable_measure_cache(); }, stop_);
    const std::vector<double> links = ranks.measure_links(stop_);
    const std::vector<Resources> shares = share_hosts(hosts, {});
    for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
      const std::string name = fmt::format("rank {} on {}", rank, hosts[rank].name());
      check_share(name, hosts[rank], shares[rank],
                  std::ranges::count(hosts, hosts[rank].name(),
                                     [](const proto::Host& host) { return host.name(); }));
      check_cache(name, caches[rank].measurement(), shares[rank]);
      if (hosts.size() == 1) continue;
      const double megabits = links[rank] * 8 / 1e6;
      say(megabits < 50 ? "warn" : "ok", name,
          fmt::format(
              "{:.0f} Mbit/s to rank {}{}", megabits, (rank + 1) % hosts.size(),
              megabits < 50 ? "; look for a faster network, or plan with --calibrate" : ""));
    }
    ranks.list_devices(hosts, [](std::uint32_t) { return true; }, stop_);
    for (const auto on_host : hosts | std::views::chunk_by([](const auto& one, const auto& next) {
                                return one.name() == next.name();
                              }))
      show_devices(on_host.front());
    try_devices(ranks, hosts);
  }

  void show_devices(const proto::Host& host) {
    for (const proto::Adapter& adapter : host.devices().adapters()) {
      say("info", host.name(),
          describe_adapter(adapter) +
              (adapter.total_bytes() == 0
                   ? ""
                   : fmt::format(", with {} of {} free", format_bytes(adapter.free_bytes()),
                                 format_bytes(adapter.total_bytes()))));
    }
    for (const std::string& kind : device_kinds()) {
      if (const auto lack = host.devices().lacks().find(kind); lack != host.devices().lacks().end())
        say("info", host.name(), fmt::format("for --device {}: {}", kind, lack->second));
    }
  }

  void try_devices(Ranks& ranks, const std::vector<proto::Host>& hosts) {
    try {
      for (const auto& [rank, share] :
           std::views::enumerate(share_hosts(hosts, options_.pipeline.plan.resources))) {
        if (!share.has_device()) continue;
        proto::Program empty;
        share.device.give_to(empty);
        std::ignore = ranks.try_device(static_cast<std::uint32_t>(rank), empty, stop_);
        say(share.device.adapter.is_software() ? "warn" : "ok",
            fmt::format("rank {} on {}", rank, hosts[rank].name()),
            "computes on " + describe_adapter(share.device.adapter));
      }
    } catch (const Error& error) {
      if (stop_.stop_requested()) throw;
      say("FAIL", "--device", error.what());
    }
  }

  void check_share(const std::string& name, const proto::Host& host, const Resources& share,
                   std::ptrdiff_t ranks_on_host) {
    const bool is_crowded = ranks_on_host > host.cores_size();
    say(is_crowded ? "warn" : "ok", name,
        fmt::format("{} on the {} that it may use{}", count_of(share.threads, "thread"),
                    count_of(host.cores_size(), "core"),
                    is_crowded
                        ? "; ranks share cores, so give this host fewer slots, or check its binding"
                        : ""));
    const bool is_small = share.budget_bytes < 128_MiB;
    say(is_small ? "FAIL" : "ok", name,
        fmt::format("{} of memory{}", format_bytes(share.budget_bytes),
                    is_small ? "; free some, or give this host fewer slots" : ""));
  }

  void check_cache(const std::string& name, const proto::Measurement& cache,
                   const Resources& share) {
    if (!cache.cache_error().empty()) return say("FAIL", name, cache.cache_error());
    const bool is_small = cache.cache_free_bytes() < share.budget_bytes;
    say(is_small ? "warn" : "ok", name,
        fmt::format(
            "{} free for weights in {}{}", format_bytes(cache.cache_free_bytes()),
            cache.cache_folder(),
            is_small
                ? "; a stage may need as much as its memory, so make room or use --weight-cache-dir"
                : ""));
  }

  const EngineOptions& options_;
  const OnFinding& on_finding_;
  std::stop_token stop_;
  bool has_failed_ = false;
};

}  // namespace

bool examine_hosts(const EngineOptions& options, const OnFinding& on_finding,
                   const std::stop_token& stop) {
  return Doctor(options, on_finding, stop).examine();
}

}  // namespace stagepipe
