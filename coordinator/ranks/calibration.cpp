#include "coordinator/ranks/calibration.h"

#include <fstream>
#include <numeric>

#include <spdlog/spdlog.h>

#include "backend/device/providers.h"
#include "backend/ort/library.h"
#include "base/atomic_file.h"
#include "base/build_id.h"
#include "base/host.h"
#include "base/sha256.h"
#include "base/words.h"
#include "coordinator/ranks/loads.h"
#include "graph/cut/extract.h"
#include "graph/random_inputs.h"
#include "link/frame.h"
#include "partitioner/estimate.h"
#include "partitioner/planning/decoder_sizes.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

fs::path cache_file(const SizedModel& model, const std::vector<proto::Host>& hosts,
                    const std::vector<Resources>& resources) {
  const Model& stored = model.graph.model();
  std::string key = fmt::format("{} {} {} {}\n", build_id(), onnxruntime_version(),
                                stored.fingerprint, model.graph.nodes().size());
  for (const auto& [location, fingerprint] : stored.files) key += fmt::format("{}\n", fingerprint);
  for (const onnx::TensorProto& fixed : stored.fixed_inputs) key += fixed.SerializeAsString();
  for (const OperatorSet::Library& library : stored.operators->libraries()) key += library.sha256;
  for (const auto& [name, shape] : model.timed_shapes) key += name + format_shape(shape);
  for (const auto& [host, rank] : std::views::zip(hosts, resources))
    key += fmt::format("{} {} {} {}\n", host.name(), rank.threads, rank.budget_bytes > 0,
                       describe_adapter(rank.device.adapter));
  Sha256 hash;
  hash.add(key);
  return cache_home() / "calibration" / hash.finish().substr(0, 32);
}

// A cache that cannot be written only costs the next start its time.
void save(const proto::Calibration& calibration, const fs::path& path) {
  try {
    fs::create_directories(path.parent_path());
    write_file(path, calibration.SerializeAsString());
  } catch (const std::exception& exception) {
    spdlog::debug("{}", exception.what());
  }
}

// Each fits the smallest of those ranks, which all have a device or all have none.
std::vector<SegmentBounds> choose_pieces(const SizedModel& model,
                                         const std::vector<Resources>& ranks) {
  Resources smallest{.budget_bytes = std::numeric_limits<std::uint64_t>::max(),
                     .device = ranks.front().device};
  for (const Resources& rank : ranks) {
    smallest.budget_bytes = std::min(smallest.budget_bytes, rank.budget_bytes);
    smallest.reserved_bytes = std::max(smallest.reserved_bytes, rank.reserved_bytes);
    if (rank.device.budget_bytes < smallest.device.budget_bytes) smallest.device = rank.device;
  }
  // A device waits for its host at each piece's ends, so there they are as few as fit.
  const std::size_t most = std::max(4 * ranks.size(), 24UZ);
  for (std::size_t count = smallest.has_device() ? 3 : most;; count *= 2) {
    try {
      std::vector<SegmentBounds> pieces =
          partition(model.graph, model.sizes, model.costs_for(ranks), std::vector(count, smallest),
                    {})
              .stages;
      std::erase_if(pieces, [](const SegmentBounds& each) { return each.front() == each.back(); });
      return pieces;
    } catch (const Error& error) {
      if (count >= most)
        throw error.at("--calibrate runs every piece of the model on the smallest rank");
    }
  }
}

proto::Trial make_trial(const SizedModel& model, const std::vector<SegmentBounds>& pieces,
                        bool on_device) {
  proto::Trial trial;
  for (proto::Program& program :
       extract_programs(model.graph, pieces, std::vector(pieces.size(), on_device)))
    set_cache_sizes({1, 0, 1, 1}, *trial.add_pieces() = std::move(program));
  const Signature signature = Signature::of(model.graph, model.sizes);
  const auto pool = std::make_shared<Pool>();
  NamedValues inputs = model.workload.decoding.is_packed
                           ? sample_packed_inputs(signature, usual_extent(model.workload))
                           : random_inputs(signature, model.timed_shapes, 0, *pool);
  for (const auto& [name, id, type] : signature.inputs) {
    if (model.workload.decoding.is_packed && phase_of(name) != Phase::decoder)
      inputs.push_back({name, make_value(type.element, model.timed_shapes.at(name))});
  }
  const Message frame = encode(Frame{.values = signature.bind_inputs(std::move(inputs), *pool)});
  trial.set_frame_header(frame.header);
  for (const Buffer& bytes : frame.payload) trial.add_frame_payload(std::string(bytes.text()));
  return trial;
}

double median(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return std::midpoint(numbers[(numbers.size() - 1) / 2], numbers[numbers.size() / 2]);
}

double total_seconds(const proto::Control& timing) {
  return std::reduce(timing.measurement().piece_seconds().begin(),
                     timing.measurement().piece_seconds().end());
}

// Returns the time for each node, and notes each timed rank's pace. A piece's time is its median
// share over the ranks; within it, the time model gives the shares.
std::vector<std::uint64_t> summarise(const Costs& costs, bool on_device,
                                     const std::vector<SegmentBounds>& pieces,
                                     const std::vector<proto::Control>& timings,
                                     proto::Calibration& calibration) {
  auto timed = timings | std::views::filter([](const proto::Control& timing) {
                 return total_seconds(timing) > 0;
               });
  const double usual =
      median(timed | std::views::transform(total_seconds) | std::ranges::to<std::vector>());
  std::vector<std::uint64_t> nanoseconds;
  for (int piece = 0; piece < std::ssize(pieces); ++piece) {
    std::vector<double> shares;
    for (const proto::Control& timing : timed)
      shares.push_back(timing.measurement().piece_seconds(piece) / total_seconds(timing));
    const StageTotals modelled =
        StageTotals::over(costs, pieces[piece].front(), pieces[piece].back(), on_device);
    const double scale = median(shares) * usual * 1e9 / static_cast<double>(modelled.nanoseconds);
    for (Position node = modelled.begin; node < modelled.end; ++node) {
      const auto guess = static_cast<double>(costs.node(node, on_device).nanoseconds);
      nanoseconds.push_back(static_cast<std::uint64_t>(scale * guess) + 1);
    }
  }
  for (const proto::Control& timing : timed) {
    // Smaller differences between ranks would only unbalance the plan.
    constexpr double noise = 0.08;
    const double pace = usual / total_seconds(timing);
    if (std::abs(pace - 1) >= noise)
      calibration.mutable_ranks(static_cast<int>(timing.rank()))->set_pace(pace);
  }
  return nanoseconds;
}

// Of the working ranks with a device, or of those without. Nothing if there are none.
std::vector<std::uint64_t> time_nodes_on(bool on_device, const SizedModel& model, Ranks& ranks,
                                         const std::vector<Resources>& resources,
                                         proto::Calibration& calibration,
                                         const std::stop_token& stop) {
  const auto takes_part = [&](const Resources& rank) {
    return rank.budget_bytes > 0 && rank.has_device() == on_device;
  };
  const auto alike = resources | std::views::filter(takes_part) | std::ranges::to<std::vector>();
  const std::vector<SegmentBounds> pieces =
      alike.empty() ? std::vector<SegmentBounds>() : choose_pieces(model, alike);
  if (pieces.empty()) return {};
  spdlog::info("calibrating: timing {} on each {}", count_of(pieces.size(), "piece"),
               on_device ? "device" : "rank");
  const proto::Trial trial = make_trial(model, pieces, on_device);
  const auto ask = [&](std::uint32_t rank, proto::Control& order) {
    proto::Trial& own = *order.mutable_time_pieces();
    if (takes_part(resources[rank])) own = trial;
    for (proto::Program& piece : *own.mutable_pieces()) resources[rank].device.give_to(piece);
    own.mutable_stage()->set_threads(resources[rank].threads);
    own.mutable_stage()->set_budget_bytes(resources[rank].budget_bytes);
  };
  const Costs costs = model.costs_for(alike);
  std::vector<std::uint64_t> times =
      summarise(costs, on_device, pieces, ranks.ask_all(ask, stop), calibration);
  // A piece runs its encoder as often as its decoder, so only the ranks' paces count.
  for (Position node = 0; model.workload.decoding.decoder.encoder && node < times.size(); ++node)
    times[node] = costs.node(node, on_device).nanoseconds;
  return times;
}

}  // namespace

proto::Calibration calibrate(const SizedModel& model, Ranks& ranks,
                             const std::vector<proto::Host>& hosts,
                             const std::vector<Resources>& resources, Calibrate when,
                             const std::stop_token& stop) {
  const fs::path cached = cache_file(model, hosts, resources);
  proto::Calibration calibration;
  if (std::ifstream file(cached, std::ios::binary);
      when == Calibrate::once && calibration.ParseFromIstream(&file) &&
      std::cmp_equal(calibration.ranks_size(), hosts.size()) &&
      std::cmp_equal(
          std::max(calibration.node_nanoseconds_size(), calibration.device_node_nanoseconds_size()),
          model.graph.nodes().size())) {
    spdlog::info("using an earlier calibration; --recalibrate measures again");
    return calibration;
  }
  calibration.Clear();
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) calibration.add_ranks()->set_pace(1);
  for (const std::uint64_t time : time_nodes_on(false, model, ranks, resources, calibration, stop))
    calibration.add_node_nanoseconds(time);
  for (const std::uint64_t time : time_nodes_on(true, model, ranks, resources, calibration, stop))
    calibration.add_device_node_nanoseconds(time);
  const std::vector<double> links = ranks.measure_links(stop);
  for (auto [rank, link] : std::views::zip(*calibration.mutable_ranks(), links))
    rank.set_link_bytes_per_second(link);
  save(calibration, cached);
  return calibration;
}

}  // namespace stagepipe
