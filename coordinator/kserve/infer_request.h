#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/graph/signature.h"

namespace stagepipe {

// What the reply to a request should hold.
struct ReplyForm {
  struct Output {
    std::string name;
    bool binary = false;
  };

  std::string id;
  std::vector<Output> outputs;
};

struct InferRequest {
  NamedValues inputs;  // Not checked against the signature yet.
  ReplyForm form;
};

// Decodes a KServe v2 inference request into tensors from `pool`. `body` must come from a Pool too,
// for its padding. `json_bytes` is the Inference-Header-Content-Length, if there is one.
// Throws `invalid` naming the field, `unsupported`, or the pool's `does_not_fit`.
[[nodiscard]] InferRequest decode_infer_request(const Buffer& body,
                                                std::optional<std::size_t> json_bytes,
                                                const Signature& signature, Pool& pool);

}  // namespace stagepipe
