#include "worker/weights/weight_supply.h"

#include <set>

#include "base/error.h"
#include "link/receive_buffers.h"
#include "model/external_data.h"
#include "model/walk.h"
#include "worker/weights/weight_range.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;

// Visits each of the program's external tensors, in the same order every time.
template <class Visitor>
void for_each_weight(proto::Program& program, Visitor visit) {
  for (proto::Segment& segment : *program.mutable_segments()) {
    onnx::ModelProto model;
    check_invariant(model.ParseFromString(segment.model()));
    for (onnx::TensorProto* tensor : all_tensors(model)) {
      if (const std::optional<ExternalRange> range = external_range(*tensor))
        visit(*tensor, *range);
    }
    segment.set_model(model.SerializeAsString());
  }
}

// `check` gets each of the program's files, opened. False if one is missing or another.
template <class Check>
bool all_files(const proto::Program& program, const Check& check) {
  try {
    return std::ranges::all_of(program.files(), [&](const proto::WeightFile& planned) {
      WatchedFile file(planned.path());
      return file.fingerprint() == planned.fingerprint() && check(planned.path(), file);
    });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

WeightSupply::WeightSupply(MpiWorld* world, proto::Setup setup) : setup_(std::move(setup)) {
  if (world == nullptr) return;
  link_ = world->connect(0, MpiWorld::Channel::weights);
  link_->start({.receive_buffers = std::make_shared<ReceiveBuffers>(std::make_shared<Pool>(
                    Pool::Options{.max_idle_bytes = 2 * weight_chunk_bytes})),
                .on_message = [this](Message reply) { replies_.push(std::move(reply)); },
                .on_close = [] {}});
}

bool WeightSupply::shares_files(const proto::Program& program) const {
  return all_files(program, [&](const std::string& path, const WatchedFile& file) {
    return std::ranges::any_of(setup_.files(), [&](const proto::Setup::File& known) {
      return known.file().path() == path && known.stamp() == file.stamp();
    });
  });
}

std::unique_ptr<WeightCache> WeightSupply::provide(proto::Program& program,
                                                   const std::stop_token& stop) {
  if (!link_ || shares_files(program)) return nullptr;
  std::vector<Tensor> tensors;
  for_each_weight(program, [&](const onnx::TensorProto& tensor, const ExternalRange& stored) {
    proto::WeightRange& range = tensors.emplace_back().range;
    range.set_path((std::filesystem::path(program.folder()) / stored.location).string());
    range.set_offset(stored.offset);
    range.set_length(stored.length);
    range.set_stride(stored.stride);
    if (stored.stride > 0) range.set_row_bytes(stored.length / tensor.dims(0));
  });
  ask_for_hashes(tensors, stop);
  const bool has_copies = all_files(program, [&](const std::string& path, const WatchedFile& file) {
    return std::ranges::all_of(tensors, [&](const Tensor& tensor) {
      return tensor.range.path() != path || hash_range(file, tensor.range, stop) == tensor.sha256;
    });
  });
  if (has_copies) return nullptr;

  auto cache = std::make_unique<WeightCache>(setup_.cache_folder(), setup_.cache_bytes());
  std::vector<Tensor> missing;
  program.clear_files();
  program.set_folder(cache->folder().string());
  std::set<std::string> seen;
  for (const Tensor& tensor : tensors) {
    if (!seen.insert(tensor.sha256).second) continue;
    program.add_cached_files((cache->folder() / tensor.sha256).string());
    if (!cache->hold(tensor.sha256)) missing.push_back(tensor);
  }
  fetch(missing, *cache, stop);
  for_each_weight(program, [next = tensors.begin()](onnx::TensorProto& tensor,
                                                    const ExternalRange& stored) mutable {
    set_external_range(tensor, {.location = (next++)->sha256, .length = stored.length});
  });
  for (proto::Segment& segment : *program.mutable_segments())
    segment.set_has_strided_weights(false);
  return cache;
}

void WeightSupply::ask_for_hashes(std::vector<Tensor>& tensors, const std::stop_token& stop) {
  proto::WeightRequest request;
  for (const Tensor& tensor : tensors) *request.add_ranges() = tensor.range;
  link_->send({.header = request.SerializeAsString()});
  proto::WeightReply reply;
  next_reply(reply, stop);
  for (auto [tensor, sha256] : std::views::zip(tensors, reply.sha256())) tensor.sha256 = sha256;
}

void WeightSupply::fetch(const std::vector<Tensor>& tensors, WeightCache& cache,
                         const std::stop_token& stop) {
  constexpr std::size_t chunks_in_flight = 6;
  std::vector<std::pair<const Tensor*, std::uint64_t>> chunks;
  std::uint64_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    bytes += tensor.range.length();
    for (std::uint64_t begin = 0; begin < tensor.range.length(); begin += weight_chunk_bytes)
      chunks.emplace_back(&tensor, begin);
  }
  cache.make_room(bytes);
  bytes_to_fetch_ += bytes;

  std::unique_ptr<WeightCache::Draft> draft;
  for (std::size_t asked = 0, received = 0; received < chunks.size(); ++received) {
    for (; asked < std::min(received + chunks_in_flight, chunks.size()); ++asked) {
      proto::WeightRequest request;
      *request.add_ranges() = chunks[asked].first->range;
      request.set_begin(chunks[asked].second);
      request.set_count(std::min(weight_chunk_bytes, request.ranges(0).length() - request.begin()));
      link_->send({.header = request.SerializeAsString()});
    }
    const auto& [tensor, begin] = chunks[received];
    proto::WeightReply reply;
    const Buffer chunk = next_reply(reply, stop).payload.at(0);
    if (begin == 0) draft = std::make_unique<WeightCache::Draft>(cache, tensor->sha256);
    draft->append(chunk.text());
    if (begin + weight_chunk_bytes >= tensor->range.length()) draft->commit();
    fetched_bytes_ += chunk.size();
  }
  cache.make_room(0);  // Other ranks on this host may have counted on the same room.
}

Message WeightSupply::next_reply(proto::WeightReply& reply, const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::optional<Message> message = replies_.pop_until(std::chrono::steady_clock::now() + 50ms);
    if (!message) continue;
    check_invariant(reply.ParseFromString(message->header));
    if (!reply.error().empty())
      fail(ErrorKind::failed, "rank 0 cannot send its weights: {}", reply.error());
    return *std::move(message);
  }
  fail(ErrorKind::failed, "interrupted");
}

}  // namespace stagepipe
