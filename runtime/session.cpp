#include "stagepipe/session.h"

#include <mutex>

#include "base/host.h"
#include "graph/cut/extract.h"
#include "graph/drawing.h"
#include "graph/input_shapes.h"
#include "graph/passes/prepare.h"
#include "graph/segments.h"
#include "graph/signature.h"
#include "model/facts.h"
#include "proto/program.pb.h"
#include "runtime/program_runner.h"

namespace stagepipe {
namespace {

std::vector<std::string> names_of(const std::vector<ValueInfo>& values) {
  return values | std::views::transform(&ValueInfo::name) | std::ranges::to<std::vector>();
}

// Between segments, an fp16 value is held as fp32.
Value narrowed(const Value& value, DataType declared) {
  if (declared != DataType::fp16 || value.type != DataType::fp32) return value;
  Value narrow = make_value(declared, value.shape);
  std::ranges::transform(value.bytes.as<const float>(), narrow.bytes.as<Half>().begin(),
                         [](float number) { return Half(number); });
  return narrow;
}

// A model with its weights loaded.
struct Loaded {
  Loaded(Model stored, const std::shared_ptr<Pool>& pool, const SessionOptions& options)
      : graph(prepare_model(std::move(stored))),
        sizes(size_values(graph, {})),
        signature(Signature::of(graph, sizes)),
        runner(extract_programs(
                   graph, {options.one_node_per_step ? one_node_per_segment(graph, sizes)
                                                     : SegmentBounds{0, graph.nodes().size()}})
                   .front(),
               pool,
               {.threads = options.threads,
                .operators = graph.model().operators,
                .profiling = options.profiling}) {}

  Graph graph;
  Sizes sizes;
  Signature signature;
  ProgramRunner runner;
};

}  // namespace

class Session::State {
 public:
  State(const std::filesystem::path& path, const SessionOptions& chosen)
      : stored(read_stored_model(path)), options(chosen) {
    if (options.threads < 0) fail(ErrorKind::invalid, "threads must be 0 or more");
    options.one_node_per_step = options.one_node_per_step || options.profiling;
    if (options.threads == 0) options.threads = usable_cores();
    if (options.one_node_per_step) options.threads = 1;
    values.set_profiling(true);
  }

  [[nodiscard]] Model model() const {
    Model copy = stored;
    const std::scoped_lock lock(mutex);
    copy.operators = operators;
    return copy;
  }

  template <class Change>
  void change_operators(const Change& change) {
    const std::scoped_lock lock(run_mutex, mutex);
    auto changed = std::make_shared<OperatorSet>(*operators);
    change(*changed);
    operators = std::move(changed);
    loaded.reset();
  }

  // Needs `run_mutex` held.
  Loaded& load() {
    if (loaded) return *loaded;
    pool->configure({.max_idle_bytes = 0});
    auto fresh = std::make_unique<Loaded>(model(), pool, options);
    if (options.use_pool) pool->configure({.max_idle_bytes = 256_MiB});
    const std::scoped_lock lock(mutex);
    return *(loaded = std::move(fresh));
  }

  const Model stored;
  SessionOptions options;
  std::shared_ptr<Pool> pool = std::make_shared<Pool>();
  std::mutex run_mutex;
  ValueMap values;
  mutable std::mutex mutex;  // The two below change only with both held.
  Operators operators = stored.operators;
  std::unique_ptr<Loaded> loaded;
};

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : state_(std::make_unique<State>(model, options)) {}
Session::~Session() = default;
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;

NamedValues Session::run(NamedValues inputs, const Observer& observer) {
  const std::scoped_lock lock(state_->run_mutex);
  Loaded& loaded = state_->load();
  const auto observe = [&](ValueId id, const Value& value) {
    if (value.type != parts_type)
      observer(loaded.graph[id].name, narrowed(value, loaded.sizes.types[id].element));
  };
  try {
    state_->values.extend(loaded.signature.bind_inputs(std::move(inputs), *state_->pool));
    loaded.runner.run(state_->values, {}, observer ? observe : ProgramRunner::Observer());
  } catch (...) {
    state_->values.remove_all();
    throw;
  }
  return loaded.signature.name_outputs(state_->values.remove_all());
}

void Session::register_op(Operator added) {
  state_->change_operators([&](OperatorSet& operators) { operators.add(std::move(added)); });
}

void Session::load_op_library(const std::filesystem::path& library) {
  state_->change_operators([&](OperatorSet& operators) { operators.load_library(library); });
}

std::vector<std::string> Session::input_names() const { return names_of(input_info()); }
std::vector<std::string> Session::output_names() const { return names_of(output_info()); }
std::vector<ValueInfo> Session::input_info() const {
  return declared_inputs(state_->stored.proto.graph());
}

std::vector<ValueInfo> Session::output_info() const {
  std::vector<ValueInfo> outputs;
  for (const onnx::ValueInfoProto& output : state_->stored.proto.graph().output())
    outputs.push_back({output.name(), from_onnx(output.type())});
  return outputs;
}

std::map<std::string, Weight> Session::weights() const { return weights_of(state_->stored); }
Metadata Session::metadata() const { return metadata_of(state_->stored.proto); }
ModelInfo Session::model_info() const { return info_of(state_->stored.proto); }

std::optional<MemoryEstimate> Session::estimated_memory_bytes(const InputSizes& sizes) const {
  const InputShapes shapes = choose_input_shapes(input_info(), sizes, Defaults::none);
  try {
    const Graph graph(prepare_model(state_->model()));
    const Sizes found = size_values(graph, shapes);
    return found.shapes_refused.empty() ? estimate_value_bytes(graph, found) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::uint64_t Session::peak_value_bytes() const { return state_->values.peak_bytes(); }

std::optional<PoolStats> Session::pool_stats() const {
  return state_->options.use_pool ? std::optional(state_->pool->stats()) : std::nullopt;
}

std::optional<std::vector<NodeProfile>> Session::profiling_results() const {
  if (!state_->options.profiling) return std::nullopt;
  const std::scoped_lock lock(state_->mutex);
  if (!state_->loaded) return std::vector<NodeProfile>();
  return state_->loaded->runner.profile() | std::ranges::to<std::vector<NodeProfile>>();
}

std::string Session::export_dot() const {
  ValueTypes types;
  try {
    const Graph graph(prepare_model(state_->model()));
    const Sizes sizes = size_values(graph, {});
    for (const Graph::ValueFacts& value : graph.values())
      types[value.name] = sizes.types[graph.id_of(value.name)];
  } catch (const Error&) {
    types.clear();  // A model that does not load is the one most worth looking at.
  }
  return draw_graph(state_->stored.proto.graph(), std::move(types));
}

}  // namespace stagepipe
