#pragma once

#include <chrono>
#include <string>

#include "base/descriptor.h"

namespace stagepipe {

// Listens on a random name in Linux's abstract socket namespace, which leaves no file behind and
// cannot be reached from another host. Only processes of the same user are let in.
class LocalListener {
 public:
  LocalListener();

  [[nodiscard]] const std::string& name() const { return name_; }

  // No descriptor if nobody came in time.
  [[nodiscard]] Descriptor accept(std::chrono::milliseconds timeout) const;

 private:
  std::string name_;
  Descriptor socket_;
};

// No descriptor if nothing on this host listens on `name`.
[[nodiscard]] Descriptor connect_local(const std::string& name);

}  // namespace stagepipe
