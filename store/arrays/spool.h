#pragma once

#include <cstdio>
#include <memory>
#include <vector>

#include "tensor/value.h"

namespace stagepipe {

// Keeps values' bytes in a temporary file with no name, so that they take no memory meanwhile.
class Spool {
 public:
  struct Entry {
    NamedValue value;  // Without its bytes.
    std::int64_t offset = 0;
    std::size_t bytes = 0;
  };
  using Ticket = std::vector<Entry>;

  Spool();

  [[nodiscard]] Ticket put(const NamedValues& values);
  [[nodiscard]] NamedValues get(const Ticket& ticket, Pool& pool);

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::unique_ptr<std::FILE, Closer> file_;
  std::int64_t size_ = 0;
};

}  // namespace stagepipe
