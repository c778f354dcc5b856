#include "graph/cut/float_products.h"

#include <map>

#include "backend/kernel_nodes.h"
#include "model/external_data.h"
#include "model/graph_edits.h"
#include "model/walk.h"

namespace stagepipe {

bool use_own_float_products(onnx::ModelProto& segment) {
  constexpr std::int64_t unit = kernels::MatrixForm::panel_columns;
  onnx::GraphProto& graph = *segment.mutable_graph();
  // Whole panels and blocks then take about as much memory as the plan has counted.
  std::map<std::string, const onnx::TensorProto*> matrices;
  for (const onnx::TensorProto& weight : graph.initializer()) {
    if (weight.data_type() == onnx::TensorProto::FLOAT && weight.dims_size() == 2 &&
        external_range(weight) && weight.dims(0) % unit == 0 &&
        (weight.dims(1) % unit == 0 || weight.dims(1) > 64 * unit))
      matrices[weight.name()] = &weight;
  }
  bool has_any = false;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    const auto matrix = matrices.find(input_of(node, 1));
    if (!is_standard(node, "MatMul") || matrix == matrices.end()) continue;
    node.set_domain(kernel_domain);
    node.set_op_type(product_type);
    set_attribute(node, "K", matrix->second->dims(0));
    set_attribute(node, "N", matrix->second->dims(1));
    set_attribute(node, "bits", 32);
    set_attribute(node, "block_size", unit);
    has_any = true;
  }
  return has_any;
}

}  // namespace stagepipe
