#include "coordinator/launch/scratch_folder.h"

#include <array>
#include <cstdlib>

#include <sys/socket.h>

#include "base/error.h"

namespace stagepipe {
namespace {

// In memory if possible, since it will back MPI's shared memory.
std::filesystem::path make_folder(const std::filesystem::path& given) {
  std::vector<const char*> parents{"/dev/shm", std::getenv("TMPDIR"), "/tmp"};
  if (!given.empty()) parents = {given.c_str()};
  for (const char* parent : parents) {
    if (parent == nullptr) continue;
    std::string folder = std::string(parent) + "/stagepipe-XXXXXX";
    if (mkdtemp(folder.data()) != nullptr) return folder;
  }
  fail(ErrorKind::failed, "cannot make a temporary folder: {}; set TMPDIR", errno_text());
}

}  // namespace

ScratchFolder::ScratchFolder(const std::filesystem::path& parent) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail(ErrorKind::failed, "cannot make a socket: {}", errno_text());
  lifeline_ = Descriptor(ends[0]);
  const Descriptor watched(ends[1]);
  shutdown(watched.get(), SHUT_WR);
  path_ = make_folder(parent);
  const std::string script = R"(trap '' HUP INT TERM; read -r _; command -p rm -rf -- "$0")";
  sweeper_.emplace(std::vector<std::string>{"/bin/sh", "-c", script, path_.string()},
                   std::vector<std::string>(), watched);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
  shutdown(lifeline_.get(), SHUT_RDWR);
}

}  // namespace stagepipe
