#pragma once

#include <mutex>
#include <variant>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"
#include "stagepipe/value.h"

namespace stagepipe {

// How the engine's threads reach Python without ever taking its lock: a thread of Python's reads
// the descriptor, and then takes what has come. Thread-safe.
class Mailbox {
 public:
  struct Released {};  // The call's arrays are no longer read.
  struct Text {
    std::string text;
    bool is_last = false;
  };
  struct Letter {
    std::uint64_t call = 0;
    std::variant<Released, Text, NamedValues, Error> content;
  };

  Mailbox();

  [[nodiscard]] int descriptor() const { return bell_.get(); }
  void post(Letter letter);
  [[nodiscard]] std::vector<Letter> take();

 private:
  Descriptor bell_;
  std::mutex mutex_;
  std::vector<Letter> letters_;
};

}  // namespace stagepipe
