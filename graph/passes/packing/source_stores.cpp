#include "graph/passes/packing/source_stores.h"

#include "backend/kernel_nodes.h"
#include "model/node_writer.h"
#include "model/sort.h"
#include "model/value_type.h"

namespace stagepipe {

Model with_source_stores(Model cross, const Model& packed, const Decoder& decoder) {
  onnx::GraphProto& graph = *cross.proto.mutable_graph();
  const auto declare = [](onnx::ValueInfoProto& port, const std::string& name,
                          const ValueType& type) {
    port.set_name(name);
    *port.mutable_type() = to_onnx(type);
  };
  declare(*graph.add_input(), SourceEncoder::blocks, {DataType::int32, std::vector<Dimension>(1)});
  graph.clear_output();
  NodeWriter writer(graph, *graph.mutable_node(), cross_prefix + std::string("packed/"));
  for (const onnx::NodeProto& attention : packed.proto.graph().node()) {
    if (source_number(attention) == 0) continue;
    const auto by_token = [&](const char* which) {
      const Decoder::Cache& cache = decoder.source_caches.at(integer_attribute(attention, which));
      std::string value = writer.add("Transpose", {cache.names.output});
      set_list_attribute(writer.last(), "perm", {0, 2, 1, 3});
      value = writer.add("Reshape", {value, writer.list({1, -1, cache.heads * cache.size})});
      return cache.type == DataType::fp32 ? value : writer.cast(value, DataType::fp32);
    };
    const std::string done = writer.add_like(
        attention, {by_token("source_keys"), by_token("source_values"), SourceEncoder::blocks});
    writer.last().set_op_type(source_store_type);
    declare(*graph.add_output(), done, fixed_type(DataType::fp32, {1}));
  }
  import_domain(cross.proto, kernel_domain);
  sort_nodes(graph);
  drop_unread_weights(graph);
  return cross;
}

}  // namespace stagepipe
