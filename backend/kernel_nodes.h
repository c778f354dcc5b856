#pragma once

#include <array>
#include <cstdint>

#include <onnx/onnx_pb.h>

#include "kernels/attention.h"
#include "kernels/matrix.h"

namespace stagepipe {

// The nodes that our own kernels run. Only the packed path makes them, and no file holds one.
inline constexpr const char* kernel_domain = "stagepipe.kernels";

// A MatMulNBits of floats, with the same attributes, and `zeros` and `scales` as a MatrixForm has
// them. Its inputs are the rows, and then those of one matrix, or of a gate and another. With 32
// `bits`, it is a MatMul by a matrix of floats.
inline constexpr const char* product_type = "QuantisedProduct";
struct MatrixInput {
  static constexpr int weights = 0;
  static constexpr int scales = 1;
  static constexpr int zeros = 2;
  static constexpr int bias = 3;
  static constexpr int count = 4;

  [[nodiscard]] static constexpr int index(int matrix, int part) {
    return 1 + matrix * count + part;
  }
};

// A 4-bit QMoE of floats with interleaved SwiGLU, with the same attributes. Its inputs are the
// rows, the router's logits, and then those of two matrices as a product has them: all experts'
// gates and values, and all their ways back. `N` is the rows' width, and `inner` an expert's. It
// holds `experts` of them, from the `first` on, and leaves the others' parts out of its sums.
inline constexpr const char* experts_type = "QuantisedExperts";
inline constexpr int experts_first_matrix = 2;

// Causal attention over a cache that stays with its rank. Its attributes are `heads`,
// `cache_heads`, `size`, `cache_is_fp16`, `scale`, `softcap`, `window`, `interleaved`, and the
// `pairs` that rotate. With a `source`, it is over all that the store of that number has put there
// instead: it takes no keys, and its lengths and blocks are those of the encoder's result.
inline constexpr const char* attention_type = "PagedAttention";
struct AttentionInput {
  static constexpr int queries =
      0;  // [1, tokens, width]; keys and values too, if they are omitted.
  static constexpr int keys = 1;
  static constexpr int values = 2;
  static constexpr int cumulative_lengths = 3;  // These three as in PackedInput.
  static constexpr int past_lengths = 4;
  static constexpr int block_table = 5;
  static constexpr int rotary_rows = 6;  // Each token's row of the next two.
  static constexpr int cosines = 7;
  static constexpr int sines = 8;
  static constexpr int sinks = 9;
  static constexpr int biases = 10;  // [heads, context]: see kernels::Attention.
  static constexpr int count = 11;
};

// Takes one sequence's keys and values as [1, tokens, width], and its blocks. It has the attributes
// of its attention, and gives one number that means nothing.
inline constexpr const char* source_store_type = "SourceStore";

// Layers of kernels/recurrence.h, which keep `state_floats` in each slot. `N` is a result's width.
// A convolution has `taps`. The delta rule has `heads`, `query_heads`, `key_heads`, `key_size` and
// `scale`.
inline constexpr const char* convolution_type = "SlotConvolution";
inline constexpr const char* delta_rule_type = "SlotDeltaRule";
struct RecurrenceInput {
  static constexpr int rows = 0;                // Or queries.
  static constexpr int cumulative_lengths = 1;  // These two as in PackedInput.
  static constexpr int state_slots = 2;
  static constexpr int weights = 3;
  static constexpr int bias = 4;
  static constexpr int keys = 3;
  static constexpr int values = 4;
  static constexpr int log_decays = 5;
  static constexpr int rates = 6;
  static constexpr int count = 7;
};

// What the nodes of one replica have room for, each for itself.
struct CacheSizes {
  std::size_t blocks = 0;
  std::size_t window_blocks = 0;  // For attentions with a window. 0: they go by `blocks` too.
  std::size_t source_blocks = 0;
  std::size_t state_slots = 0;

  // For a node that has a cache.
  [[nodiscard]] std::size_t units_of(const onnx::NodeProto& node) const;
};

// Every member of a tensor group gives its floats, and gets all members' in one: their sum, taken
// in the members' order; or, if the node has an `N`, their rows joined into rows of that length.
// `number` tells a graph's meetings apart, and `members` counts them.
inline constexpr const char* meeting_type = "GroupMeeting";

[[nodiscard]] bool is_experts(const onnx::NodeProto& node);
[[nodiscard]] bool is_meeting(const onnx::NodeProto& node);
[[nodiscard]] bool is_product(const onnx::NodeProto& node);
[[nodiscard]] bool is_paged_attention(const onnx::NodeProto& node);
[[nodiscard]] bool is_source_store(const onnx::NodeProto& node);
[[nodiscard]] bool is_recurrence(const onnx::NodeProto& node);
// Of an attention or a store. 0 for any other node.
[[nodiscard]] std::int64_t source_number(const onnx::NodeProto& node);
// Of a block or a slot. 0 for a node without a cache of its own.
[[nodiscard]] std::size_t cache_unit_bytes(const onnx::NodeProto& node);

// Each of its two matrices as a product, whose columns are one expert's after another's.
[[nodiscard]] std::array<onnx::NodeProto, 2> products_of_experts(const onnx::NodeProto& experts);

// With its scales as they are stored. Loading may find that they fit 16 bits.
[[nodiscard]] kernels::MatrixForm matrix_form(const onnx::NodeProto& product);
[[nodiscard]] bool may_round_rows(const onnx::NodeProto& product);
[[nodiscard]] kernels::CacheForm cache_form(const onnx::NodeProto& attention);

// ONNX Runtime never sees their matrices, and so never holds a copy.
void hide_matrices(onnx::GraphProto& graph);

}  // namespace stagepipe
