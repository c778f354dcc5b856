#include "link/mpi/mpi_world.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <latch>
#include <map>
#include <set>
#include <thread>

#include <dlfcn.h>
#include <unistd.h>

#include "base/error.h"
#include "base/words.h"
#include "link/mpi/bell.h"
#include "link/mpi/mpi_channel.h"
#include "link/mpi/mpi_group.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

class MpiLink final : public Link {
 public:
  MpiLink(MpiChannel& channel, Bell& bell) : channel_(channel), bell_(bell) {}

  ~MpiLink() override {
    channel_.detach();
    bell_.wake();
  }

  void start(Receiver receiver) override {
    channel_.start(std::move(receiver));
    bell_.wake();
  }

  void send(Message message) override {
    channel_.send(std::move(message));
    bell_.wake();
  }

  void close() override {
    channel_.close();
    bell_.wake();
  }

 private:
  MpiChannel& channel_;
  Bell& bell_;
};

enum class Awaiting : std::uint8_t {
  transfer,     // Which needs polls at both ends to move at all.
  bell,         // Every peer is on this host, and wakes us when it has sent something.
  later_frame,  // The stage is computing.
  frame,
  urgent_frame,
};

// MPI has no way to sleep until a message comes: its blocking calls burn a core. So the pause
// between polls grows with the time since a frame last moved, which keeps both the delay and the
// waste a small share of that time.
Clock::duration pause_after(Clock::duration quiet, Awaiting awaiting) {
  switch (awaiting) {
    case Awaiting::transfer:
      return quiet < 100us ? 0us : 20us;
    case Awaiting::bell:  // Only for a message that is slower than its wake-up.
      return std::clamp<Clock::duration>(8 * quiet, 2ms, 50ms);
    case Awaiting::later_frame:
      return std::clamp<Clock::duration>(4 * quiet, 250us, 4ms);
    case Awaiting::frame:
      return std::clamp<Clock::duration>(quiet / 4, 20us, quiet > 1s ? 4ms : 1ms);
    case Awaiting::urgent_frame:
      return std::clamp<Clock::duration>(quiet / 4, 20us, quiet > 1s ? 4ms : 250us);
  }
  std::unreachable();
}

std::optional<std::uint32_t> first_number_among(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    if (const char* text = std::getenv(variable)) return parse_number<std::uint32_t>(text);
  }
  return std::nullopt;
}

// MPICH removes its shared memory's names only if the job ends well. Once every rank has mapped
// them, nothing needs them.
void unlink_mpich_memory() {
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    const std::size_t path = line.find(" /dev/shm/mpich_");
    if (path != std::string::npos) unlink(&line[path + 1]);
  }
}

}  // namespace

std::optional<LaunchedAs> mpi_launch() {
  const auto rank = first_number_among({"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"});
  if (!rank) return std::nullopt;
  return LaunchedAs{*rank, first_number_among({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"})};
}

class MpiWorld::Poller {
 public:
  Poller() : thread_([this](const std::stop_token& stop) { run(stop); }) { started_.wait(); }

  ~Poller() {
    thread_.request_stop();
    bell_.wake();
    thread_.join();
    // MPI still points into the buffers of transfers that never ended.
    if (finalized_) return;
    std::ignore = channels_.release();
    std::ignore = group_.release();
  }

  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  void abandon() { abandoned_ = true; }
  void set_computing(bool computing) { computing_ = computing; }
  void stay_alert() { is_alert_ = true; }
  Group& join_group(int first_rank, int size, std::shared_ptr<Pool> pool) {
    group_ = std::make_unique<MpiGroup>(MpiGroup::Place{groups_, first_rank, size, rank_}, mpi_,
                                        std::move(pool));
    return *group_;
  }
  bool has_heard_from(std::uint32_t peer) { return heard_[peer].exchange(false); }

  std::unique_ptr<Link> connect(int peer, int number) {
    return std::make_unique<MpiLink>(channel(peer, number), bell_);
  }

 private:
  // A notice may come before this end has connected, so either of the two makes the channel.
  MpiChannel& channel(int peer, int number) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = channels_->try_emplace(
        {peer, number}, notices_, MpiTransfer::Route{payloads_, peer, number});
    if (is_new) unpolled_.push_back(&entry->second);
    return entry->second;
  }

  void run(const std::stop_token& stop) {
    int thread_level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_level);
    check_invariant(thread_level >= MPI_THREAD_SERIALIZED);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    MPI_Comm_dup(MPI_COMM_WORLD, &notices_);
    MPI_Comm_dup(MPI_COMM_WORLD, &payloads_);
    MPI_Comm_dup(MPI_COMM_WORLD, &groups_);
    heard_ = std::vector<std::atomic<bool>>(size_);
    const Bell::Name own = bell_.name();
    bells_.resize(size_);
    MPI_Allgather(&own, 1, MPI_UINT64_T, bells_.data(), 1, MPI_UINT64_T, MPI_COMM_WORLD);
    unlink_mpich_memory();
    started_.count_down();

    poll_until([&] { return stop.stop_requested(); });

    // A rank that is done keeps answering until all are: another may yet close a link to it.
    const Clock::time_point deadline = Clock::now() + 30s;
    is_ending_ = true;
    MPI_Request everyone_done = MPI_REQUEST_NULL;
    bool done = false;
    poll_until([&] {
      if (Clock::now() > deadline) abandon();
      if (!std::ranges::all_of(polled_, &MpiChannel::is_finished)) return false;
      if (!std::exchange(done, true)) MPI_Ibarrier(notices_, &everyone_done);
      return is_complete(everyone_done);
    });
    if (abandoned_) return;
    MPI_Comm_free(&notices_);
    MPI_Comm_free(&payloads_);
    MPI_Comm_free(&groups_);
    MPI_Finalize();
    finalized_ = true;
  }

  template <class Condition>
  void poll_until(const Condition& is_met) {
    while (!abandoned_) {
      const bool moved = poll();
      // A peer that is woken once this end has done all it can need not be woken twice.
      if (!moved || Clock::now() - unwoken_since_ > 500us) wake_peers();
      if (is_met()) return;
      if (moved) continue;
      const Clock::duration pause = pause_after(Clock::now() - last_frame_moved_, awaiting());
      if (pause > 0us) bell_.wait_for(pause);
    }
  }

  [[nodiscard]] Awaiting awaiting() const {
    if (std::ranges::any_of(polled_, &MpiChannel::is_transferring)) return Awaiting::transfer;
    if (!is_ending_ && remote_peers_.empty() &&
        std::ranges::all_of(polled_, &MpiChannel::waits_only_for_peer))
      return Awaiting::bell;
    if (is_alert_) return Awaiting::urgent_frame;
    return computing_ ? Awaiting::later_frame : Awaiting::frame;
  }

  void wake_peers() {
    for (const int peer : unwoken_peers_) {
      if (!bell_.wake(bells_[peer])) remote_peers_.insert(peer);
    }
    unwoken_peers_.clear();
  }

  void note_news_for(int peer) {
    if (unwoken_peers_.empty()) unwoken_since_ = Clock::now();
    if (!remote_peers_.contains(peer) && !std::ranges::contains(unwoken_peers_, peer))
      unwoken_peers_.push_back(peer);
  }

  bool poll() {
    const std::scoped_lock only_caller(mpi_);
    // A probe looks for a match before it makes progress, so the first may only fetch the notice.
    bool moved = take_notice();
    if (!moved) moved = take_notice();
    {
      const std::scoped_lock lock(mutex_);
      // The first wake-up tells whether the peer is on this host.
      for (const MpiChannel* each : unpolled_) note_news_for(each->peer());
      polled_.append_range(std::exchange(unpolled_, {}));
    }
    for (MpiChannel* each : polled_) {
      const bool has_moved = each->advance();
      if (each->take_news_for_peer()) note_news_for(each->peer());
      if (!has_moved) continue;
      if (each->take_chunk_arrived()) heard_[each->peer()] = true;
      moved = true;
      if (each->number() != std::to_underlying(Channel::control)) last_frame_moved_ = Clock::now();
    }
    return moved;
  }

  bool take_notice() {
    int found = 0;
    MPI_Message message{};
    MPI_Status status{};
    MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, notices_, &found, &message, &status);
    if (found == 0) return false;
    heard_[status.MPI_SOURCE] = true;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    const auto notice = static_cast<MpiChannel::Notice>(status.MPI_TAG % MpiChannel::notice_kinds);
    channel(status.MPI_SOURCE, status.MPI_TAG / MpiChannel::notice_kinds)
        .take_notice(notice, message, bytes);
    return true;
  }

  using Channels = std::map<std::pair<int, int>, MpiChannel>;

  int rank_ = 0;
  int size_ = 1;
  MPI_Comm notices_{};
  MPI_Comm payloads_{};
  MPI_Comm groups_{};
  std::mutex mpi_;  // For every call of MPI's, while a group may be making its own.
  std::unique_ptr<MpiGroup> group_;
  std::mutex mutex_;  // For the next two.
  std::unique_ptr<Channels> channels_ = std::make_unique<Channels>();
  std::vector<MpiChannel*> unpolled_;
  std::vector<MpiChannel*> polled_;
  Clock::time_point last_frame_moved_ = Clock::now();
  std::vector<std::atomic<bool>> heard_;
  Bell bell_;
  std::vector<Bell::Name> bells_;  // By rank.
  std::set<int> remote_peers_;
  std::vector<int> unwoken_peers_;
  Clock::time_point unwoken_since_;
  bool is_ending_ = false;
  std::atomic<bool> abandoned_ = false;
  std::atomic<bool> computing_ = false;
  std::atomic<bool> is_alert_ = false;
  bool finalized_ = false;
  std::latch started_{1};
  std::jthread thread_;
};

MpiWorld::MpiWorld() : poller_(std::make_unique<Poller>()) {}
MpiWorld::~MpiWorld() = default;

std::uint32_t MpiWorld::rank() const { return poller_->rank(); }
std::uint32_t MpiWorld::size() const { return poller_->size(); }
void MpiWorld::set_computing(bool computing) { poller_->set_computing(computing); }
void MpiWorld::stay_alert() { poller_->stay_alert(); }
bool MpiWorld::has_heard_from(std::uint32_t peer) { return poller_->has_heard_from(peer); }
void MpiWorld::abandon() { poller_->abandon(); }

std::unique_ptr<Link> MpiWorld::connect(std::uint32_t peer, Channel channel) {
  return poller_->connect(static_cast<int>(peer), std::to_underlying(channel));
}

Group& MpiWorld::join_group(std::uint32_t first_rank, std::uint32_t size,
                            std::shared_ptr<Pool> pool) {
  return poller_->join_group(static_cast<int>(first_rank), static_cast<int>(size), std::move(pool));
}

std::filesystem::path mpi_prefix() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&MPI_Get_library_version), &library);
  return std::filesystem::weakly_canonical(library.dli_fname).parent_path().parent_path();
}

std::string mpi_version() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  text.resize(text.find_first_of(std::string_view(",\n\0", 3)));
  if (const std::size_t label = text.find("Version:"); label != std::string::npos)  // MPICH's.
    text.erase(label, text.find_first_not_of(" \t", label + 8) - label);
  return text;
}

}  // namespace stagepipe
