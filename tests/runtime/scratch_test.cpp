// ONNX's node tests, each enlarged along each of its axes: no run may take more memory than its
// estimate allows. With STAGEPIPE_FULL set, all of them; otherwise every fortieth.

#include <random>
#include <set>

#include <sys/wait.h>

#include "base/byte_size.h"
#include "base/process_memory.h"
#include "graph/cut/extract.h"
#include "model/tensor_proto.h"
#include "model/value_type.h"
#include "partitioner/estimate.h"
#include "partitioner/planning/sized_model.h"
#include "runtime/program_runner.h"
#include "store/files/input_files.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

enum class Fit : std::uint8_t { within, over, not_run };

// Where it has an axis of that size, and is no list of settings.
bool grows_with(const Value& value, std::int64_t size) {
  const bool is_list = value.type == DataType::int64 && value.shape.size() == 1;
  return is_number(value.type) && !is_list && std::ranges::contains(value.shape, size);
}

// With its first axis of that size `factor` times as long. Floats are new, and the rest repeats.
Value enlarged(const Value& value, std::int64_t size, std::int64_t factor) {
  Shape shape = value.shape;
  *std::ranges::find(shape, size) *= factor;
  std::string bytes;
  for (std::int64_t copy = 0; copy < factor; ++copy) bytes += value.bytes.text();
  Value result{value.type, shape, Buffer(std::move(bytes))};
  if (value.type == DataType::fp32) {
    std::minstd_rand random;
    for (float& element : result.bytes.as<float>())
      element = static_cast<float>(random()) * 0x1p-31F;
  }
  return result;
}

class ScaledCase {
 public:
  explicit ScaledCase(const std::filesystem::path& folder) : name_(folder.filename()) {
    std::ifstream file(folder / "model.onnx", std::ios::binary);
    check_invariant(proto_.ParseFromIstream(&file));
    PlanChoices choices{.model = folder / "model.onnx"};
    inputs_ = read_input_file({folder / "test_data_set_0"}, open_model(choices)->signature(),
                              *pool_, nullptr);
  }

  [[nodiscard]] std::set<std::int64_t> axis_sizes() const {
    std::set<std::int64_t> sizes;
    if (!inputs_.empty()) sizes.insert_range(inputs_.front().value.shape);
    std::erase_if(sizes, [&](std::int64_t size) {
      return size == 0 || !grows_with(inputs_.front().value, size);
    });
    return sizes;
  }

  // As large as keeps the run quick. It disturbs the process's memory, so call it in a child.
  Fit run(std::int64_t size, const std::filesystem::path& path) {
    std::size_t bytes = 1;
    for (const NamedValue& input : inputs_)
      bytes = std::max(bytes, grows_with(input.value, size) ? input.value.bytes.size() : 0);
    for (auto factor = static_cast<std::int64_t>(8_MiB / bytes); factor > 1; factor /= 4) {
      const NamedValues inputs = save_enlarged(size, factor, path);
      PlanChoices choices{.model = path};
      const std::unique_ptr<SizedModel> model = open_model(choices);
      const StageTotals all = StageTotals::over(model->costs, 0, model->costs.nodes.size());
      if (!model->sizes.shapes_refused.empty()) break;
      if (all.live_bytes < 500_MiB && all.nanoseconds < 100'000'000)
        return measure(*model, all, inputs);
    }
    return Fit::not_run;
  }

 private:
  // The inputs that stay as they are become weights, so that shapes can follow from them.
  NamedValues save_enlarged(std::int64_t size, std::int64_t factor,
                            const std::filesystem::path& path) {
    onnx::ModelProto proto = proto_;
    onnx::GraphProto& graph = *proto.mutable_graph();
    graph.clear_input();
    NamedValues inputs;
    for (const auto& [name, value] : inputs_) {
      if (!is_number(value.type)) fail(ErrorKind::unsupported, "not a tensor of numbers");
      if (!grows_with(value, size)) {
        *graph.add_initializer() = to_tensor(name, value);
        continue;
      }
      const Value& large = inputs.emplace_back(name, enlarged(value, size, factor)).value;
      onnx::ValueInfoProto& input = *graph.add_input();
      input.set_name(name);
      *input.mutable_type() = to_onnx(fixed_type(large.type, large.shape));
    }
    for (onnx::ValueInfoProto& output : *graph.mutable_output()) {
      if (output.type().has_tensor_type())
        output.mutable_type()->mutable_tensor_type()->clear_shape();
    }
    proto.set_ir_version(std::max<std::int64_t>(proto.ir_version(), 4));
    std::ofstream(path, std::ios::binary) << proto.SerializeAsString();
    return inputs;
  }

  // The pool is set up as on a rank. The first run brings in the kernel's code.
  Fit measure(const SizedModel& model, const StageTotals& all, const NamedValues& inputs) {
    // Of the 8 MiB that the process's term has for scratch, half: huge pages round sizes up.
    const std::uint64_t allowed = all.live_bytes * 9 / 8 + 4_MiB;
    ProgramRunner runner(extract_programs(model.graph, {{0, all.end}}).front(), pool_,
                         {.threads = 1});
    std::uint64_t peak = 0;
    for (int round = 0; round < 2; ++round) {
      pool_->configure({.max_idle_bytes = 0});
      trim_heap();
      reset_peak_resident_bytes();
      const std::uint64_t before = resident_bytes();
      pool_->configure({.limit_bytes = 2_GiB,
                        .max_idle_bytes = allowed,
                        .target_bytes = pool_->stats().in_use_bytes + all.live_bytes * 9 / 8});
      NamedValues copies = inputs;
      for (NamedValue& input : copies)
        input.value.bytes = copy_into(*pool_, input.value.bytes.text());
      ValueMap values;
      values.extend(model.signature().bind_inputs(std::move(copies), *pool_));
      runner.run(values);
      peak = peak_resident_bytes() - std::min(before, peak_resident_bytes());
    }
    if (peak <= allowed) return Fit::within;
    fmt::println(stderr, "{} at {}: {} MiB, and the estimate allows {}{}", name_,
                 format_shape(inputs.front().value.shape), peak >> 20U, allowed >> 20U,
                 model.sizes.unsized.empty() ? "" : ", in part");
    return Fit::over;
  }

  std::string name_;
  onnx::ModelProto proto_;
  std::shared_ptr<Pool> pool_ = std::make_shared<Pool>();
  NamedValues inputs_;
};

// Many enlarged cases are no longer valid, and a few then run for hours, or crash their kernel.
Fit run_in_child(ScaledCase& scaled, std::int64_t size, const std::filesystem::path& path) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(3);
    map_large_allocations();
    try {
      std::_Exit(std::to_underlying(scaled.run(size, path)));
    } catch (const std::exception&) {
      std::_Exit(std::to_underlying(Fit::not_run));
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? static_cast<Fit>(WEXITSTATUS(status)) : Fit::not_run;
}

TEST(Scratch, NoEnlargedNodeTestPassesItsEstimate) {
  std::set<std::filesystem::path> cases;
  for (const auto& entry : std::filesystem::directory_iterator(ONNX_TEST_DATA "/node")) {
    if (!entry.path().string().contains("_expanded")) cases.insert(entry.path());
  }
  const std::size_t step = std::getenv("STAGEPIPE_FULL") != nullptr ? 1 : 40;
  const TemporaryFolder folder;
  std::map<Fit, std::size_t> tally;
  for (const std::filesystem::path& each : cases | std::views::stride(step)) {
    try {
      ScaledCase scaled(each);
      for (const std::int64_t size : scaled.axis_sizes())
        ++tally[run_in_child(scaled, size, folder.path() / "model.onnx")];
    } catch (const Error&) {
      ++tally[Fit::not_run];
    }
  }
  fmt::println("within: {}; over: {}; not run: {}", tally[Fit::within], tally[Fit::over],
               tally[Fit::not_run]);
  EXPECT_EQ(tally[Fit::over], 0);
  EXPECT_GT(tally[Fit::within] * step, 800);
}

}  // namespace
}  // namespace stagepipe
