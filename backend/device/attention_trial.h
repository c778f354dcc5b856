#pragma once

#include <string>
#include <vector>

#include "backend/ort/ort_api.h"
#include "proto/program.pb.h"

namespace stagepipe {

// One attention over seeded numbers: a prompt, and then a new token, which take unlike shaders.
class AttentionTrial {
 public:
  static constexpr std::size_t blocks = 3;

  explicit AttentionTrial(proto::DeviceAttention form);

  [[nodiscard]] std::string model() const;

  // What is wrong with the answers of a session of that model; empty if nothing is.
  [[nodiscard]] std::string run(Ort::Session& session, Ort::Value keys, Ort::Value values) const;

 private:
  [[nodiscard]] std::vector<float> expected(std::size_t token, std::size_t head) const;

  proto::DeviceAttention form_;
  std::size_t width_;        // Of a token's queries, keys and values together.
  std::vector<float> rows_;  // Each is exact in 16 bits.
};

}  // namespace stagepipe
