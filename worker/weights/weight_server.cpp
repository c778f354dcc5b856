#include "worker/weights/weight_server.h"

#include "base/error.h"
#include "base/printable.h"
#include "worker/weights/weight_range.h"

namespace stagepipe {

WeightServer::WeightServer(MpiWorld& world, proto::Setup setup) : setup_(std::move(setup)) {
  credit_->set_limits({.bytes = 5 * weight_chunk_bytes});
  for (std::uint32_t rank = 1; rank < world.size(); ++rank) {
    std::optional<TaskThread>& slot = threads_.at(rank % threads_.size());
    TaskThread& thread = slot ? *slot : slot.emplace();
    Link& link = *links_.emplace_back(world.connect(rank, MpiWorld::Channel::weights));
    link.start({.on_message =
                    [this, &thread, &link](Message request) {
                      thread.post([this, &link, request = std::move(request)] {
                        link.send(answer(request));
                      });
                    },
                .on_close = [] {}});
  }
}

WeightServer::~WeightServer() {
  stop_.request_stop();
  for (std::optional<TaskThread>& thread : threads_) {
    if (thread) thread->finish();
  }
}

Message WeightServer::answer(const Message& message) {
  proto::WeightRequest request;
  check_invariant(request.ParseFromString(message.header));
  proto::WeightReply reply;
  Message result;
  try {
    for (const proto::WeightRange& range : request.ranges()) {
      const WatchedFile& file = unchanged_file(range.path());
      if (request.count() == 0) {
        reply.add_sha256(hash_range(file, range, stop_.get_token()));
      } else {
        if (!credit_->wait_for_room(request.count(), stop_.get_token()))
          fail(ErrorKind::failed, "interrupted");
        result.payload.emplace_back(read_range(file, range, request.begin(), request.count()));
        credit_->charge(result.payload);
      }
      unchanged_file(range.path());
    }
  } catch (const std::exception& exception) {
    reply.set_error(to_error(exception).what());
  }
  result.header = reply.SerializeAsString();
  return result;
}

WatchedFile& WeightServer::unchanged_file(const std::string& path) {
  const auto known = std::ranges::find(
      setup_.files(), path, [](const proto::Setup::File& each) { return each.file().path(); });
  check_invariant(known != setup_.files().end());
  const std::scoped_lock lock(mutex_);
  WatchedFile& file = files_.try_emplace(path, path).first->second;
  if (file.fingerprint() != known->file().fingerprint())
    fail(ErrorKind::model_changed, "{} has changed since it was planned for", quote(path));
  file.check_unchanged();
  return file;
}

}  // namespace stagepipe
