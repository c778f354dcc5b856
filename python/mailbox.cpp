#include "python/mailbox.h"

#include <sys/eventfd.h>

namespace stagepipe {

Mailbox::Mailbox() : bell_(eventfd(0, EFD_CLOEXEC)) {
  if (!bell_) fail(ErrorKind::failed, "cannot make an eventfd: {}", errno_text());
}

void Mailbox::post(Letter letter) {
  const std::scoped_lock lock(mutex_);
  if (letters_.empty()) eventfd_write(bell_.get(), 1);
  letters_.push_back(std::move(letter));
}

std::vector<Mailbox::Letter> Mailbox::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(letters_, {});
}

}  // namespace stagepipe
