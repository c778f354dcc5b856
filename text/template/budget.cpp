#include "text/template/budget.h"

#include "base/error.h"

namespace stagepipe::jinja {
namespace {

constexpr std::size_t bytes_in_step = 16;

struct Spent {
  bool counting = false;
  std::size_t work_bytes = 0;
  std::size_t held_bytes = 0;
};

thread_local Spent spent;

}  // namespace

Budget::Budget() { spent = {.counting = true}; }

Budget::~Budget() { spent = {}; }

void spend_steps(std::size_t steps) { spend_on_bytes(steps * bytes_in_step); }

void spend_on_bytes(std::size_t bytes) {
  if (!spent.counting) return;
  spent.work_bytes += bytes;
  if (spent.work_bytes > max_steps * bytes_in_step)
    fail(ErrorKind::does_not_fit, "rendering takes more than {} steps", max_steps);
}

void hold_memory(std::size_t bytes) {
  if (!spent.counting) return;
  if (bytes > max_held_bytes - spent.held_bytes)
    fail(ErrorKind::does_not_fit, "rendering takes more than {} MiB", max_held_bytes >> 20);
  spend_on_bytes(bytes / 8);
  spent.held_bytes += bytes;
}

void release_memory(std::size_t bytes) {
  if (spent.counting) spent.held_bytes -= bytes;
}

void check_nesting(int nesting, int limit) {
  if (nesting > limit) fail(ErrorKind::does_not_fit, "nested more than {} deep", limit);
}

}  // namespace stagepipe::jinja
