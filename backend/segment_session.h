#pragma once

#include <vector>

#include "backend/device/device.h"
#include "backend/ort/ort_api.h"
#include "proto/program.pb.h"
#include "tensor/value_map.h"

namespace stagepipe {

// One segment of a program, loaded. Its calls throw what ONNX Runtime does.
class SegmentSession {
 public:
  // `segment` and `device`, which may be null, must outlive it.
  SegmentSession(const proto::Segment& segment, Ort::Session session, Device* device,
                 std::size_t cache_blocks);

  // Its outputs, in the host's memory. While a device computes them, it is sent the large ones
  // among `next`, for a later run that is given those same buffers.
  [[nodiscard]] std::vector<Ort::Value> run(const ValueMap& values, const Ort::RunOptions& options,
                                            const NumberedValues& next, OrtAllocator* host);

  [[nodiscard]] std::vector<std::string> cpu_nodes() const { return nodes_on_cpu(session_); }

 private:
  struct Upload {
    Value value;
    Ort::Value copy{nullptr};
  };
  struct Inputs {
    std::vector<const char*> names;
    std::vector<const OrtValue*> values;
    std::vector<Ort::Value> owned;
  };

  [[nodiscard]] Inputs gather_inputs(const ValueMap& values);
  [[nodiscard]] std::vector<Ort::Value> run_and_upload(const Inputs& inputs,
                                                       const Ort::RunOptions& options,
                                                       const std::vector<Value>& next,
                                                       OrtAllocator* host);

  const proto::Segment* segment_;
  Device* device_;
  Ort::Session session_;
  std::vector<Ort::Value> caches_;  // Two for each of the segment's attentions.
  std::vector<ValueId> read_on_device_;
  std::vector<Upload> uploads_;
};

}  // namespace stagepipe
