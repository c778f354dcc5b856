#pragma once

#include <cstddef>
#include <functional>

namespace stagepipe::kernels {

// The caller's thread pool. No result depends on how many threads it has.
struct Threads {
  using Task = std::function<void(std::size_t index)>;

  std::size_t count = 1;
  // Runs tasks 0 to `tasks` - 1, and returns when all are done. With one thread it is not called.
  std::function<void(std::size_t tasks, const Task&)> run;

  template <class Work>
  void for_each(std::size_t tasks, const Work& work) const {
    if (count > 1 && tasks > 1) return run(tasks, std::cref(work));
    for (std::size_t index = 0; index < tasks; ++index) work(index);
  }
};

}  // namespace stagepipe::kernels
