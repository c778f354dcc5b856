#include "backend/kernel_ops.h"

#include <deque>
#include <map>

#include "backend/attention_kernel.h"
#include "backend/device/device_nodes.h"
#include "backend/experts_kernel.h"
#include "backend/kernel_nodes.h"
#include "backend/matrix_reader.h"
#include "backend/meeting_kernel.h"
#include "backend/ort/any_op.h"
#include "backend/ort/environment.h"
#include "backend/recurrence_kernel.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"
#include "kernels/instruction_set.h"
#include "model/graph_edits.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

constexpr const char* slot_attribute = "slot";

const kernels::InstructionSet& chosen_instruction_set() {
  const char* wanted = std::getenv("STAGEPIPE_KERNELS");
  std::vector<std::string> names;
  for (const kernels::InstructionSet* set : kernels::usable_instruction_sets()) {
    if (wanted == nullptr || *wanted == '\0' || lowercase(wanted) == set->name) return *set;
    names.emplace_back(set->name);
  }
  fail(ErrorKind::invalid, "STAGEPIPE_KERNELS is {}, and this processor runs {}", quote(wanted),
       list(names));
}

kernels::Threads threads_of(const Ort::KernelContext& context, std::size_t count) {
  using Task = kernels::Threads::Task;
  return {count, [&context](std::size_t tasks, const Task& task) {
            context.ParallelFor(
                [](void* work, std::size_t index) { (*static_cast<const Task*>(work))(index); },
                tasks, 0, const_cast<Task*>(&task));
          }};
}

struct ProductKernel {
  void compute(Ort::KernelContext& context, const kernels::InstructionSet& set,
               const kernels::Threads& threads) const {
    const Ort::ConstValue rows = context.GetInput(0);
    Shape shape = rows.GetTensorTypeAndShapeInfo().GetShape();
    if (shape.empty() || std::cmp_not_equal(shape.back(), form.depth))
      fail(ErrorKind::node_failed, "its input is {}, and K is {}", format_shape(shape), form.depth);
    kernels::Product product{.form = form,
                             .matrix = matrix.data(),
                             .bias = bias.empty() ? nullptr : bias.data(),
                             .may_round = may_round,
                             .row_count = element_count(shape).value_or(0) / form.depth,
                             .rows = rows.GetTensorData<float>()};
    shape.back() = static_cast<std::int64_t>(form.columns);
    product.result = context.GetOutput(0, shape).GetTensorMutableData<float>();
    const Buffer scratch = allocator->allocate_buffer(product.scratch_bytes());
    product.scratch = scratch.data();
    kernels::multiply(product, set, threads);
  }

  kernels::MatrixForm form;
  bool may_round = false;
  Buffer matrix;
  std::vector<float> bias;
  PoolAllocator* allocator = nullptr;
};

// Its nodes are those that `KernelOps::load` has given a slot. Others can only be typed.
template <class Kernel>
struct KernelOp : AnyOp {
  struct Call {
    const KernelOp& op;
    Kernel* kernel;
  };

  KernelOp(const char* type, std::size_t thread_count) : AnyOp(type), threads(thread_count) {
    GetInputType = GetOutputType = [](const OrtCustomOp*, std::size_t) {
      return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    };
    InferOutputShapeFn = [](const OrtCustomOp*, OrtShapeInferContext* context) -> OrtStatusPtr {
      ValueType result = input_type(context, 0);
      if (!result.dimensions || result.dimensions->empty()) return nullptr;
      Ort::ShapeInferContext node(&Ort::GetApi(), context);
      const std::int64_t width = std::is_same_v<Kernel, AttentionKernel>
                                     ? node.GetAttrInt("heads") * node.GetAttrInt("size")
                                     : node.GetAttrInt("N");
      if (width > 0) result.dimensions->back() = {width};
      set_output_type(context, 0, result);
      return nullptr;
    };
    CreateKernelV2 = [](const OrtCustomOp* op, const OrtApi*, const OrtKernelInfo* info,
                        void** made) {
      auto& self = *const_cast<KernelOp*>(static_cast<const KernelOp*>(op));
      return status_of([&] {
        const auto slot = [&] {
          return Ort::ConstKernelInfo(info).GetAttribute<std::int64_t>(slot_attribute);
        };
        *made = new Call{self, self.kernels.empty() ? nullptr : &self.kernels.at(slot())};
      });
    };
    KernelComputeV2 = [](void* made, OrtKernelContext* raw_context) {
      return status_of([&] {
        const Call& call = *static_cast<const Call*>(made);
        if (call.kernel == nullptr) fail(ErrorKind::invalid, "this operator is not for models");
        Ort::KernelContext context(raw_context);
        call.kernel->compute(context, *call.op.set, threads_of(context, call.op.threads));
      });
    };
    KernelDestroy = [](void* made) { delete static_cast<Call*>(made); };
  }

  template <class... Arguments>
  void add(onnx::NodeProto& node, Arguments&&... arguments) {
    if (set == nullptr) set = &chosen_instruction_set();
    set_attribute(node, slot_attribute, std::ssize(kernels));
    kernels.emplace_back(std::forward<Arguments>(arguments)...);
  }

  std::size_t threads;
  const kernels::InstructionSet* set = nullptr;
  std::deque<Kernel> kernels;
};

struct AttentionOp : KernelOp<AttentionKernel> {
  explicit AttentionOp(std::size_t thread_count) : KernelOp(attention_type, thread_count) {
    GetInputTypeCount = [](const OrtCustomOp*) { return std::size_t{AttentionInput::count}; };
    GetInputType = [](const OrtCustomOp*, std::size_t index) {
      if (index == AttentionInput::rotary_rows) return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
      return index >= AttentionInput::cumulative_lengths && index <= AttentionInput::block_table
                 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32
                 : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    };
    GetInputCharacteristic = [](const OrtCustomOp*, std::size_t index) {
      return index == AttentionInput::queries ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
    };
  }
};

struct SourceStoreOp : KernelOp<SourceStoreKernel> {
  explicit SourceStoreOp(std::size_t thread_count) : KernelOp(source_store_type, thread_count) {
    GetInputTypeCount = [](const OrtCustomOp*) { return 3UZ; };
    GetInputType = [](const OrtCustomOp*, std::size_t index) {
      return index == 2 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32 : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    };
    InferOutputShapeFn = [](const OrtCustomOp*, OrtShapeInferContext* context) -> OrtStatusPtr {
      set_output_type(context, 0, {DataType::fp32, {{{1}}}});
      return nullptr;
    };
  }
};

struct RecurrenceOp : KernelOp<RecurrenceKernel> {
  RecurrenceOp(const char* type, std::size_t thread_count) : KernelOp(type, thread_count) {
    GetInputTypeCount = [](const OrtCustomOp*) { return std::size_t{RecurrenceInput::count}; };
    GetInputType = [](const OrtCustomOp*, std::size_t index) {
      return index == RecurrenceInput::cumulative_lengths || index == RecurrenceInput::state_slots
                 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32
                 : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    };
    GetInputCharacteristic = [](const OrtCustomOp*, std::size_t index) {
      return index == RecurrenceInput::rows ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
    };
  }
};

struct ExpertsOp : KernelOp<ExpertsKernel> {
  explicit ExpertsOp(std::size_t thread_count) : KernelOp(experts_type, thread_count) {
    GetInputTypeCount = [](const OrtCustomOp*) { return std::size_t{experts_first_matrix}; };
  }
};

}  // namespace

struct KernelOps::State {
  // A store and its attention share theirs.
  LayerCache& cache_for(const onnx::NodeProto& node) {
    const std::int64_t source = source_number(node);
    if (const auto shared = sources.find(source); shared != sources.end()) return *shared->second;
    LayerCache& cache = caches.emplace_back(
        options.cache_sizes.units_of(node),
        is_source_store(node) ? cache_form(node).block_bytes() : cache_unit_bytes(node));
    if (source > 0) sources[source] = &cache;
    return cache;
  }

  Options options;
  std::deque<LayerCache> caches;
  std::map<std::int64_t, LayerCache*> sources;
  KernelOp<ProductKernel> products{product_type, options.threads};
  AttentionOp attentions{options.threads};
  SourceStoreOp stores{options.threads};
  RecurrenceOp convolutions{convolution_type, options.threads};
  RecurrenceOp delta_rules{delta_rule_type, options.threads};
  ExpertsOp experts{options.threads};
  KernelOp<MeetingKernel> meetings{meeting_type, options.threads};
  Ort::CustomOpDomain domain{kernel_domain};
};

KernelOps::KernelOps(const Options& options) {
  std::ignore = ort_environment();
  state_ = std::make_unique<State>(options);
  state_->domain.Add(&state_->products);
  state_->domain.Add(&state_->attentions);
  state_->domain.Add(&state_->stores);
  state_->domain.Add(&state_->convolutions);
  state_->domain.Add(&state_->delta_rules);
  state_->domain.Add(&state_->experts);
  state_->domain.Add(&state_->meetings);
  add_device_nodes(state_->domain);
}

KernelOps::~KernelOps() = default;

void KernelOps::add_to(Ort::SessionOptions& options) { options.Add(state_->domain); }

std::string KernelOps::load(const std::string& model, const std::filesystem::path& folder,
                            const std::stop_token& stop) {
  onnx::ModelProto proto;
  check_invariant(proto.ParseFromString(model));
  onnx::GraphProto& graph = *proto.mutable_graph();
  MatrixReader::Weights weights;
  for (const onnx::TensorProto& weight : graph.initializer()) weights[weight.name()] = &weight;

  std::vector<std::pair<onnx::NodeProto*, MatrixReader>> readers;
  std::size_t bytes = 0;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    throw_if_stopped(stop);
    if (is_paged_attention(node)) state_->attentions.add(node, node, state_->cache_for(node));
    if (is_source_store(node)) state_->stores.add(node, cache_form(node), state_->cache_for(node));
    if (is_recurrence(node)) {
      (node.op_type() == convolution_type ? state_->convolutions : state_->delta_rules)
          .add(node, node, state_->cache_for(node));
    }
    if (is_experts(node))
      state_->experts.add(node, node, weights, folder, *state_->options.allocator);
    if (is_meeting(node)) {
      state_->meetings.add(node, static_cast<std::uint32_t>(integer_attribute(node, "number")),
                           integer_attribute(node, "N"), state_->options.exchange);
    }
    if (is_product(node))
      bytes +=
          readers.emplace_back(&node, MatrixReader(node, weights, folder)).second.form().bytes();
  }
  // One block, in the order of use, so that it gets huge pages and prefetching runs on.
  PoolAllocator* allocator = state_->options.allocator;
  Buffer rest = allocator->allocate_buffer(bytes);
  for (const auto& [node, reader] : readers) {
    throw_if_stopped(stop);
    const Buffer matrix = rest.slice(0, reader.form().bytes());
    rest = rest.slice(matrix.size(), rest.size() - matrix.size());
    reader.pack_into(matrix.data());
    state_->products.add(*node, reader.form(), may_round_rows(*node), matrix, reader.bias(),
                         allocator);
  }
  hide_matrices(graph);
  return proto.SerializeAsString();
}

std::uint64_t KernelOps::used_cache_bytes() const {
  std::uint64_t bytes = 0;
  for (const LayerCache& cache : state_->caches) bytes += cache.used_bytes();
  return bytes;
}

}  // namespace stagepipe
