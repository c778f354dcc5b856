#include "store/hub/download.h"

#include <chrono>
#include <fstream>
#include <memory>
#include <random>
#include <thread>

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include "base/byte_size.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/sha256.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int max_fruitless_tries = 3;

// The file that Hugging Face's own client locks for this blob. None if it cannot be locked.
Descriptor lock(const fs::path& blob, const std::stop_token& stop) {
  const fs::path repository = blob.parent_path().parent_path();
  const fs::path path = repository.parent_path() / ".locks" / repository.filename() /
                        (blob.filename().string() + ".lock");
  fs::create_directories(path.parent_path());
  Descriptor file(open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666));
  for (bool told = false; flock(file.get(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) return {};
    throw_if_stopped(stop);
    if (!std::exchange(told, true))
      spdlog::info("waiting for another process that is downloading the same file");
    std::this_thread::sleep_for(100ms);
  }
  return file;
}

}  // namespace

void download(Transfer transfer, const fs::path& blob, std::uint64_t bytes, const std::string& name,
              const std::stop_token& stop) {
  const Descriptor held = lock(blob, stop);
  if (fs::exists(blob)) return;
  fs::create_directories(blob.parent_path());
  // Without the lock, another process may be at the same blob. Nobody could go on from our file.
  const fs::path partial =
      blob.string() + (held ? "" : fmt::format(".{:08x}", std::random_device()())) + ".incomplete";
  const std::shared_ptr<void> clean_up(nullptr, [&](void*) {
    if (!held) unlink(partial.c_str());
  });
  std::ofstream out(partial, std::ios::binary | std::ios::app);
  std::uint64_t done = out ? fs::file_size(partial) : 0;
  auto next_progress = std::chrono::steady_clock::now();
  transfer.take = [&](long status, std::string_view piece) {
    if (status == 200 && std::exchange(transfer.from_byte, 0) > 0)
      fs::resize_file(partial, done = 0);  // It ignored the range.
    if (!(out << piece).flush()) {
      const std::string reason = errno_text();
      fail(ErrorKind::failed, "cannot write {}: {}; set HF_HOME to a folder with room",
           quote(partial.string()), reason);
    }
    done += piece.size();
    if (std::chrono::steady_clock::now() < next_progress) return;
    spdlog::info("downloading {}: {} of {}", name, format_bytes(done), format_bytes(bytes));
    next_progress = std::chrono::steady_clock::now() + 2s;
  };
  int fruitless = 0;
  while (done < bytes) {
    const std::uint64_t before = transfer.from_byte = done;
    const Transfer::Answer answer = transfer.perform(stop);
    fruitless = done > before ? 0 : fruitless + 1;
    const std::optional<std::chrono::seconds> wait =
        done < bytes ? answer.retry_after : std::nullopt;
    if (fruitless == max_fruitless_tries || (wait && !wait_for_hub(answer, *wait, stop))) {
      fail(ErrorKind::failed, "cannot download {}: {}; run the command again to go on from {}",
           name, answer.status == 0 ? answer.failure : fmt::format("status {}", answer.status),
           format_bytes(done));
    }
    std::this_thread::sleep_for(fruitless * 500ms);
  }
  const std::string hash = blob.filename().string();
  if (done != bytes || (hash.size() == 64 && Sha256::of_file(partial) != hash)) {
    fs::remove(partial);
    fail(ErrorKind::failed, "{} arrived damaged; run the command again", name);
  }
  fs::rename(partial, blob);
}

}  // namespace stagepipe
