#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include <onnx/onnx_pb.h>

namespace stagepipe {

using NodeList = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// A node that is named after its output.
[[nodiscard]] onnx::NodeProto make_node(const std::string& op_type,
                                        const std::vector<std::string>& inputs,
                                        const std::string& output);
// Each replaces an attribute of that name.
void set_attribute(onnx::NodeProto& node, const std::string& name, std::int64_t number);
void set_float_attribute(onnx::NodeProto& node, const std::string& name, float number);
void set_list_attribute(onnx::NodeProto& node, const std::string& name,
                        const std::vector<std::int64_t>& numbers);
void remove_attribute(onnx::NodeProto& node, const std::string& name);

// At version 1, unless the model has it already.
void import_domain(onnx::ModelProto& model, const std::string& domain);

// Of the main graph.
void drop_unread_weights(onnx::GraphProto& graph);

// Wherever a value is made, read or declared in `graph` and the graphs inside it.
void rename_values(onnx::GraphProto& graph,
                   const std::unordered_map<std::string, std::string>& names);

}  // namespace stagepipe
