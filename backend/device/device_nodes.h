#pragma once

#include <string>

#include <onnx/onnx_pb.h>

#include "backend/ort/environment.h"
#include "proto/program.pb.h"

namespace stagepipe {

// The nodes that only a segment on a device has.

struct DeviceAttentionInputs {
  std::string queries;  // [tokens, width] in 16 bits; keys and values too, if they are omitted.
  std::string keys;
  std::string values;
  std::string cumulative_lengths;
  std::string past_lengths;
  std::string block_table;
  std::string sinks;
  std::string bounds;
};

// ONNX Runtime's own PagedAttention. It writes to its caches, which this adds to `graph`'s inputs.
[[nodiscard]] onnx::NodeProto make_device_attention(const proto::DeviceAttention& form, float scale,
                                                    const DeviceAttentionInputs& inputs,
                                                    const std::string& result,
                                                    onnx::GraphProto& graph);

// These two are of `kernel_domain`, and run on the CPU.

// From cumulative and past lengths, the `bounds` that spare each attention a wait for the device.
inline constexpr const char* bounds_type = "AttentionBounds";

// Fails as Gather does on the CPU, if an index is out of range; or else gives an int64 zero. It
// reads indices and a shape. They are for its `axis`; with `is_tuple`, each row is for the axes
// from there on. With `from_end`, they may be negative.
inline constexpr const char* index_check_type = "IndexCheck";

[[nodiscard]] std::string name_of_index_check(const onnx::NodeProto& checked);

// If it was an index check that failed, the failure of the node that it stands for.
[[nodiscard]] OrtFailure blame_checked_node(OrtFailure failure);

void add_device_nodes(Ort::CustomOpDomain& domain);

}  // namespace stagepipe
