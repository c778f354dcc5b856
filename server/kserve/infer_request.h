#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/signature.h"
#include "stagepipe/engine.h"

namespace stagepipe {

// What the reply to a request should hold.
struct ReplyForm {
  struct Output {
    std::string name;
    bool binary = false;
    std::uint64_t classes = 0;  // If not 0, only this many of its largest elements, as text.
  };

  std::string id;
  std::vector<Output> outputs;
  bool has_batch_axis = false;  // As the model's config says.
};

struct InferRequest {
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

// The same for a file, of which only the tensors count.
[[nodiscard]] inline NamedValues decode_inputs(const Buffer& json, const Signature& signature,
                                               Pool& pool) {
  return decode_infer_request(json, std::nullopt, signature, pool).inputs;
}

}  // namespace stagepipe
