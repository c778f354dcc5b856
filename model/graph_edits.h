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
void set_attribute(onnx::NodeProto& node, const std::string& name, std::int64_t number);

// Wherever a value is made, read or declared in `graph` and the graphs inside it.
void rename_values(onnx::GraphProto& graph,
                   const std::unordered_map<std::string, std::string>& names);

}  // namespace stagepipe
