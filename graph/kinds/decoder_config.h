#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace stagepipe {

// An output that is kept on its rank, as the sequence's next input.
struct StateNames {
  std::string input;
  std::string output;
  bool starts_at_given_shape = false;  // Even along an axis that grows.
};

// What the configuration beside a model says of it, if it is a decoder.
struct DecoderConfig {
  std::filesystem::path file;  // Empty if there is none.
  std::string fault;           // Why it could not be read. That matters only to a decoder.
  std::string tokens = "input_ids";
  std::string mask = "attention_mask";
  std::string positions = "position_ids";
  std::string logits = "logits";
  std::vector<StateNames> caches;  // Beside past_key_values.*. "%d" stands for a layer's number.
  std::optional<std::int64_t> head_size;
  std::optional<std::int64_t> position_count;
  // Of an encoder-decoder.
  std::optional<std::int64_t> start_token;
  std::vector<std::int64_t> feature_shape;  // Empty unless its encoder takes audio.
};

}  // namespace stagepipe
