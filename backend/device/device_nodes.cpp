#include "backend/device/device_nodes.h"

#include <algorithm>
#include <ranges>

#include "backend/ort/any_op.h"
#include "kernels/attention.h"
#include "model/graph_edits.h"
#include "model/value_type.h"

namespace stagepipe {
namespace {

constexpr std::string_view index_check_prefix = "index check of ";

std::vector<std::int64_t> integers_of(Ort::ConstValue tensor) {
  const Ort::TensorTypeAndShapeInfo info = tensor.GetTensorTypeAndShapeInfo();
  const auto read = [&](const auto* first) {
    return std::vector<std::int64_t>(first, first + info.GetElementCount());
  };
  return info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32
             ? read(tensor.GetTensorData<std::int32_t>())
             : read(tensor.GetTensorData<std::int64_t>());
}

struct BoundsKernel {
  static constexpr auto second_input = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
  static constexpr DataType result = DataType::int32;
  static Shape result_shape() { return {2}; }

  explicit BoundsKernel(Ort::ConstKernelInfo /*node*/) {}

  static void compute(Ort::KernelContext& context) {
    const std::vector<std::int64_t> ends = integers_of(context.GetInput(0));
    std::int64_t queries = 0;
    std::int64_t keys = 0;
    for (const auto [run, past] : std::views::enumerate(integers_of(context.GetInput(1)))) {
      queries = std::max(queries, ends[run + 1] - ends[run]);
      keys = std::max(keys, past + ends[run + 1] - ends[run]);
    }
    // Below this, each sequence is padded to the longest, with scratch for each tile of its keys.
    constexpr std::int64_t least_prompt = 32;
    if (queries > 1 && ends.back() >= least_prompt) queries = std::max(queries, least_prompt);
    auto* bounds = context.GetOutput(0, result_shape()).GetTensorMutableData<std::int32_t>();
    bounds[0] = static_cast<std::int32_t>(queries);
    bounds[1] = static_cast<std::int32_t>(keys);
  }
};

struct IndexCheckKernel {
  static constexpr auto second_input = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
  static constexpr DataType result = DataType::int64;
  static Shape result_shape() { return {}; }

  explicit IndexCheckKernel(Ort::ConstKernelInfo node)
      : axis(node.GetAttribute<std::int64_t>("axis")),
        is_tuple(node.GetAttribute<std::int64_t>("is_tuple") != 0),
        from_end(node.GetAttribute<std::int64_t>("from_end") != 0) {}

  void compute(Ort::KernelContext& context) const {
    *context.GetOutput(0, result_shape()).GetTensorMutableData<std::int64_t>() = 0;
    const Shape sizes = integers_of(context.GetInput(1));
    const Shape given = context.GetInput(0).GetTensorTypeAndShapeInfo().GetShape();
    const std::int64_t first = axis < 0 ? axis + std::ssize(sizes) : axis;
    const std::int64_t count = is_tuple && !given.empty() ? given.back() : 1;
    if (first < 0 || first + count > std::ssize(sizes)) return;  // The node itself refuses that.
    for (const auto [place, index] : std::views::enumerate(integers_of(context.GetInput(0)))) {
      const std::int64_t size = sizes[first + place % count];
      const std::int64_t lowest = from_end ? -size : 0;
      if (index >= lowest && index < size) continue;
      fail(ErrorKind::node_failed,
           "indices element out of data bounds, idx={} must be within the inclusive range [{},{}]",
           index, lowest, size - 1);
    }
  }

  std::int64_t axis;
  bool is_tuple;
  bool from_end;
};

template <class Kernel>
struct IntegerOp : AnyOp {
  explicit IntegerOp(const char* type) : AnyOp(type) {
    GetInputTypeCount = [](const OrtCustomOp*) { return std::size_t{2}; };
    GetInputType = [](const OrtCustomOp*, std::size_t index) {
      return index == 0 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED : Kernel::second_input;
    };
    GetOutputType = [](const OrtCustomOp*, std::size_t) {
      return data_type_to_ort(Kernel::result);
    };
    InferOutputShapeFn = [](const OrtCustomOp*, OrtShapeInferContext* context) -> OrtStatusPtr {
      set_output_type(context, 0, fixed_type(Kernel::result, Kernel::result_shape()));
      return nullptr;
    };
    CreateKernelV2 = [](const OrtCustomOp*, const OrtApi*, const OrtKernelInfo* info, void** made) {
      return status_of([&] { *made = new Kernel(Ort::ConstKernelInfo(info)); });
    };
    KernelComputeV2 = [](void* made, OrtKernelContext* raw_context) {
      return status_of([&] {
        Ort::KernelContext context(raw_context);
        static_cast<const Kernel*>(made)->compute(context);
      });
    };
    KernelDestroy = [](void* made) { delete static_cast<Kernel*>(made); };
  }
};

}  // namespace

onnx::NodeProto make_device_attention(const proto::DeviceAttention& form, float scale,
                                      const DeviceAttentionInputs& inputs,
                                      const std::string& result, onnx::GraphProto& graph) {
  for (const std::string& name : form.caches()) {
    onnx::ValueInfoProto& cache = *graph.add_input();
    cache.set_name(name);
    *cache.mutable_type() =
        to_onnx({DataType::fp16,
                 {{{}, {kernels::CacheForm::block_tokens}, {form.cache_heads()}, {form.size()}}}});
  }
  onnx::NodeProto node =
      make_node("PagedAttention",
                {inputs.queries, inputs.keys, inputs.values, form.caches(0), form.caches(1),
                 inputs.cumulative_lengths, inputs.past_lengths, inputs.block_table, "", "", "",
                 inputs.sinks, "", "", "", "", inputs.bounds},
                result);
  node.set_domain("com.microsoft");
  set_attribute(node, "num_heads", form.heads());
  set_attribute(node, "kv_num_heads", form.cache_heads());
  if (form.window() > 0) set_attribute(node, "local_window_size", form.window());
  set_float_attribute(node, "scale", scale);
  return node;
}

std::string name_of_index_check(const onnx::NodeProto& checked) {
  return fmt::format("{}{} {}", index_check_prefix, checked.op_type(), checked.name());
}

OrtFailure blame_checked_node(OrtFailure failure) {
  if (failure.op_type != index_check_type || !failure.node.starts_with(index_check_prefix))
    return failure;
  const std::string rest = failure.node.substr(index_check_prefix.size());
  return {rest.substr(rest.find(' ') + 1), rest.substr(0, rest.find(' ')), failure.reason};
}

void add_device_nodes(Ort::CustomOpDomain& domain) {
  static const IntegerOp<BoundsKernel> bounds(bounds_type);
  static const IntegerOp<IndexCheckKernel> index_check(index_check_type);
  domain.Add(&bounds);
  domain.Add(&index_check);
}

}  // namespace stagepipe
