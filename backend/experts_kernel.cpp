#include "backend/experts_kernel.h"

#include <ranges>

#include "backend/kernel_nodes.h"
#include "base/error.h"
#include "model/graph_edits.h"
#include "model/walk.h"

namespace stagepipe {

ExpertsKernel::ExpertsKernel(const onnx::NodeProto& node, const MatrixReader::Weights& weights,
                             const std::filesystem::path& folder, PoolAllocator& allocator)
    : allocator_(allocator),
      mixture_{.first = static_cast<std::size_t>(integer_attribute(node, "first")),
               .held = static_cast<std::size_t>(integer_attribute(node, "experts")),
               .chosen = static_cast<std::size_t>(integer_attribute(node, "k", 1)),
               .alpha = float_attribute(node, "activation_alpha", 1),
               .beta = float_attribute(node, "activation_beta"),
               .limit = float_attribute(node, "swiglu_limit", INFINITY)} {
  const std::array<onnx::NodeProto, 2> products = products_of_experts(node);
  const std::array steps{&mixture_.widen, &mixture_.narrow};
  for (const auto& [product, matrix, bias, made] :
       std::views::zip(products, matrices_, biases_, steps)) {
    const MatrixReader reader(product, weights, folder);
    matrix = allocator.allocate_buffer(reader.form().bytes());
    reader.pack_into(matrix.data());
    bias = reader.bias();
    *made = {reader.form(), matrix.data(), bias.empty() ? nullptr : bias.data(),
             may_round_rows(node)};
  }
}

void ExpertsKernel::compute(Ort::KernelContext& context, const kernels::InstructionSet& set,
                            const kernels::Threads& threads) const {
  const Ort::ConstValue rows = context.GetInput(0);
  const Ort::ConstValue logits = context.GetInput(1);
  const Shape shape = rows.GetTensorTypeAndShapeInfo().GetShape();
  const Shape routes = logits.GetTensorTypeAndShapeInfo().GetShape();
  kernels::Mixture mixture = mixture_;
  const std::size_t width = mixture.widen.form.depth;
  mixture.row_count = element_count(shape).value_or(0) / width;
  if (shape.empty() || std::cmp_not_equal(shape.back(), width) || routes.size() != 2 ||
      std::cmp_not_equal(routes[0], mixture.row_count) ||
      std::cmp_less(routes[1], std::max(mixture.first + mixture.held, mixture.chosen))) {
    fail(ErrorKind::node_failed, "its inputs are {} and {}, which do not suit its experts",
         format_shape(shape), format_shape(routes));
  }
  mixture.expert_count = routes[1];
  mixture.rows = rows.GetTensorData<float>();
  mixture.logits = logits.GetTensorData<float>();
  mixture.result = context.GetOutput(0, shape).GetTensorMutableData<float>();
  const Buffer scratch = allocator_.allocate_buffer(mixture.scratch_bytes());
  mixture.scratch = scratch.data();
  kernels::mix_experts(mixture, set, threads);
}

}  // namespace stagepipe
