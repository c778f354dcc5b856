#pragma once

#include "graph/signature.h"
#include "partitioner/planning/workload.h"
#include "proto/frame.pb.h"
#include "text/model/encoder_settings.h"

namespace stagepipe {

// How a model's graph makes a vector or a score of each text, and which texts may go in together.
struct Encoder {
  enum class Task : std::uint8_t { embed, rank };

  // Some columns of a text: its tokens, and their types.
  struct Row {
    std::span<const Token> tokens;
    std::span<const Token> type_ids;
  };

  // Throws `invalid` or `unsupported` with why the model does not do that.
  Encoder(Task task, const Signature& signature, const Workload& workload,
          const EncoderSettings& settings, std::optional<Pooling> chosen);

  // How many texts may share a microbatch with one of that length, itself counted; and how short.
  [[nodiscard]] std::size_t rows_beside(std::size_t length) const;
  [[nodiscard]] std::size_t shortest_beside(std::size_t length) const;

  // The first row is the longest, and the others are padded.
  [[nodiscard]] NamedValues inputs_for(const Signature& signature, std::span<const Row> rows) const;

  proto::Pooling pooling;
  std::size_t planned_tokens = 0;
  std::size_t fixed_length = 0;  // 0 if the graph takes any.
  bool may_merge = false;
  bool has_mask = false;
};

}  // namespace stagepipe
