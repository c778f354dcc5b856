#include "store/bundle_writer.h"

#include <random>
#include <ranges>
#include <set>

#include <spdlog/spdlog.h>

#include "base/atomic_file.h"
#include "base/json.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "graph/cut/stage_model.h"
#include "graph/segments.h"
#include "model/bundle.h"
#include "model/external_data.h"
#include "model/walk.h"
#include "store/folder/model_folder.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

// Beside `folder`, and removed with all in it unless it has been moved away.
class HiddenFolder {
 public:
  explicit HiddenFolder(const fs::path& folder)
      : path_(folder.parent_path() / fmt::format(".stagepipe-{:08x}", std::random_device()())) {}
  ~HiddenFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  HiddenFolder(const HiddenFolder&) = delete;
  HiddenFolder& operator=(const HiddenFolder&) = delete;

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

void write_stage(onnx::ModelProto& stage, const fs::path& source, const fs::path& path,
                 const std::stop_token& stop) {
  constexpr std::uint64_t alignment = 4096;
  const std::string location = path.filename().string() + ".data";
  AtomicFile data(path.parent_path() / location);
  std::uint64_t size = 0;
  for (onnx::TensorProto* tensor : all_tensors(stage)) {
    if (!external_range(*tensor)) continue;
    const std::uint64_t offset = (size + alignment - 1) / alignment * alignment;
    data.write(std::string(offset - size, '\0'));
    read_external_data(*tensor, source, [&](std::string_view piece) {
      throw_if_stopped(stop);
      data.write(piece);
    });
    set_external_range(*tensor,
                       {.location = location, .offset = offset, .length = weight_bytes(*tensor)});
    size = offset + weight_bytes(*tensor);
  }
  if (size > 0) data.commit();
  write_file(path, stage.SerializeAsString());
}

// The names in a folder that its plan and its stages show to be a bundle's.
std::set<std::string> bundle_files(const fs::path& folder) {
  std::set<std::string> names;
  try {
    proto::Plan plan;
    from_json(read_text_file(folder / bundle_plan_name), plan);
    for (int rank = 0; rank < plan.stages_size(); ++rank) {
      const std::string name = bundle_stage_name(rank);
      if (read_stored_model(folder / name).proto.producer_name() != "stagepipe") return {};
      names.insert({bundle_plan_name, name});
      if (data_locations(folder / name).contains(name + ".data")) names.insert(name + ".data");
    }
    names.insert_range(plan.text_files());
    if (!plan.decoding().empty())
      names.insert(read_decoder_config({folder}).file.filename().string());
  } catch (const Error&) {
    return {};
  }
  return names;
}

void keep_rights(const fs::path& old, const fs::path& fresh) {
  if (std::error_code missing; fs::exists(old, missing))
    fs::permissions(fresh, fs::status(old).permissions());
}

// Files hold only standard operators. So a packed decoder's are those of the graph that it was made
// from, cut at the nearest places, and it is packed again when they are joined.
std::vector<onnx::ModelProto> source_stages(const SizedModel& model,
                                            const std::vector<Position>& cuts) {
  const Graph source(*model.source);
  const Decoder& decoder = model.workload.decoding.decoder;
  const Sizes sizes = size_values(
      source,
      decoder_shapes(source, decoder, 1, 1, decoder.encoder ? decoder.encoder->max_length(2) : 1));
  const std::vector<bool> possible = possible_bounds(source, sizes, true);
  std::unordered_map<std::string, Position> ends;
  for (const Graph::Node& node : source.nodes()) ends.emplace(node.proto->name(), ends.size() + 1);
  std::vector<Position> source_cuts{0};
  for (const auto [begin, end] : cuts | std::views::pairwise) {
    Position cut = end == model.graph.nodes().size() ? source.nodes().size() : source_cuts.back();
    for (const Graph::Node& node : std::span(model.graph.nodes()).subspan(begin, end - begin)) {
      if (const auto found = ends.find(node.proto->name()); found != ends.end())
        cut = std::max(cut, found->second);
    }
    while (!possible[cut]) ++cut;
    source_cuts.push_back(cut);
  }
  return standalone_stages(source, sizes, source_cuts);
}

}  // namespace

void check_bundle_destination(const fs::path& folder) {
  std::error_code error;
  if (!fs::exists(folder, error)) return;
  const std::set<std::string> ours = bundle_files(folder);
  const auto is_ours = [&](const fs::directory_entry& entry) {
    return entry.is_regular_file() && ours.contains(entry.path().filename().string());
  };
  if (fs::is_directory(folder) && std::ranges::all_of(fs::directory_iterator(folder), is_ours))
    return;
  fail(ErrorKind::invalid, "{} exists and is not just a bundle; choose a new folder",
       quote(folder.string()));
}

void write_bundle(const fs::path& folder, const SizedModel& model, const Partition& partition,
                  const TextFiles& text_files, const std::stop_token& stop) {
  const fs::path target = (fs::weakly_canonical(fs::absolute(folder)) / "").parent_path();
  const HiddenFolder fresh(target);
  const HiddenFolder old(target);
  std::error_code error;
  fs::create_directories(fresh.path(), error);
  if (error)
    fail(ErrorKind::invalid, "cannot make {}: {}", quote(folder.string()), error.message());

  std::vector<Position> cuts{0};
  for (const SegmentBounds& bounds : partition.stages) cuts.push_back(bounds.back());
  std::size_t rank = 0;
  for (onnx::ModelProto& stage : model.workload.decoding.is_packed
                                     ? source_stages(model, cuts)
                                     : standalone_stages(model.graph, model.sizes, cuts)) {
    spdlog::info("writing stage {} of {}", rank + 1, partition.stages.size());
    write_stage(stage, model.graph.model().folder, fresh.path() / bundle_stage_name(rank++), stop);
  }
  if (const fs::path& config = model.workload.decoding.decoder.config.file;
      model.workload.kind == ModelKind::decoder && !config.empty())
    write_file(fresh.path() / config.filename(), read_text_file(config));
  proto::Plan plan = partition.plan;
  for (const auto& [name, file] : text_files) {
    plan.add_text_files(name_in_bundle(name));
    write_file(fresh.path() / name_in_bundle(name), read_text_file(file));
  }
  write_file(fresh.path() / bundle_plan_name, to_json(plan));
  check_bundle_destination(target);  // Something may have been put there since.
  for (const fs::directory_entry& file : fs::directory_iterator(fresh.path()))
    keep_rights(target / file.path().filename(), file.path());
  keep_rights(target, fresh.path());
  if (fs::exists(target)) fs::rename(target, old.path());
  fs::rename(fresh.path(), target);
}

}  // namespace stagepipe
