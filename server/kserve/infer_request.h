#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/signature.h"
#include "stagepipe/engine.h"

namespace stagepipe {

inline constexpr std::size_t max_axes = 64;
inline constexpr std::size_t max_id_bytes = 4096;

// These throw `invalid`.
[[nodiscard]] DataType parse_datatype(std::string_view name);
void check_shape(const Shape& shape);
// Throws `unsupported` for a tensor's parameter that asks for an extension which we lack.
void refuse_extension(std::string_view parameter);

// What the reply to a request should hold.
struct ReplyForm {
  struct Output {
    std::string name;
    bool binary = false;
    std::uint64_t classes = 0;  // If not 0, only this many of its largest elements, as text.
    std::shared_ptr<const std::vector<std::string>> labels;  // Of those, if they have any.
  };

  std::string id;
  std::vector<Output> outputs;
  bool names_outputs = false;  // Or else those are all of the model's.
  // These three, and the labels, come from `complete_form`.
  std::string model_name;
  std::string model_version;
  bool has_batch_axis = false;
};

struct InferRequest {
  void set_terms(Call& call) const {
    call.label = form.id;
    call.priority = priority;
    call.timeout_microseconds = timeout_microseconds;
    call.sequence = sequence;
  }

  NamedValues inputs;  // Not checked against the signature yet.
  ReplyForm form;
  std::uint64_t priority = 0;
  std::uint64_t timeout_microseconds = 0;
  SequenceStep sequence;
};

// Decodes a KServe v2 inference request into tensors from `pool`. `body` must come from a Pool too,
// for its padding. `json_bytes` is the Inference-Header-Content-Length, if there is one.
// Throws `invalid` naming the field, `unsupported`, or the pool's `does_not_fit`.
[[nodiscard]] InferRequest decode_infer_request(const Buffer& body,
                                                std::optional<std::size_t> json_bytes,
                                                const Signature& signature, Pool& pool);

// Sets the timeout and the sequence, which need no model to be read, as far as the body has them.
void peek_at_terms(const Buffer& body, std::optional<std::size_t> json_bytes, Call& call);

// `decode_infer_request` for a file, of which only the tensors count.
[[nodiscard]] inline NamedValues decode_inputs(const Buffer& json, const Signature& signature,
                                               Pool& pool) {
  return decode_infer_request(json, std::nullopt, signature, pool).inputs;
}

}  // namespace stagepipe
