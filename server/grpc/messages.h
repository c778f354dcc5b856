#pragma once

#include "engine/catalog/catalog.h"
#include "server/grpc/inference.pb.h"
#include "server/grpc/transport.h"
#include "server/kserve/generate_request.h"
#include "server/kserve/infer_reply.h"

// Between gRPC's messages and the engine's values. What reads throws `invalid`, naming the field.
namespace stagepipe {

[[nodiscard]] GrpcCode code_for(ErrorKind kind);
void finish_with(GrpcCall& call, const std::exception& exception);

// For a message of up to 1 MiB.
void parse_small(const std::optional<GrpcMessage>& bytes, google::protobuf::Message& message);

// A ModelInferRequest, whose bytes count against the queue's.
class GrpcRequest {
 public:
  GrpcRequest(const GrpcMessage& bytes, Pool& pool);

  [[nodiscard]] ModelName model() const {
    return {message_.model_name(), message_.model_version()};
  }
  [[nodiscard]] const std::string& id() const { return message_.id(); }
  [[nodiscard]] bool wants_empty_final_response() const;
  // Whether it asks that decoder for tokens, and not for one step with whole caches.
  [[nodiscard]] bool is_generation(const Engine& engine) const;

  // Without its tensors.
  [[nodiscard]] InferRequest terms() const;
  [[nodiscard]] InferRequest as_inference(const Signature& signature) const;
  // `streams` says whether each token is to be sent as it comes.
  [[nodiscard]] GenerateRequest as_generation(bool& streams) const;

 private:
  [[nodiscard]] NamedValues inputs() const;

  Pool& pool_;
  inference::ModelInferRequest message_;  // But for its raw contents.
  std::vector<Buffer> raw_contents_;
  Buffer parsed_share_;  // Untouched, it stands in the pool for `message_`.
};

// A ModelInferResponse, with the outputs' own buffers. Only a stream's say whether they are final.
[[nodiscard]] GrpcMessage encode_response(const ReplyForm& form,
                                          const std::vector<ReplyOutput>& outputs,
                                          std::optional<bool> is_final);
[[nodiscard]] std::vector<ReplyOutput> token_outputs(const TokenAnswer::Part& part, Finish finish);

// A ModelStreamInferResponse around one.
[[nodiscard]] GrpcMessage in_stream(GrpcMessage response, const std::string& error = "");

}  // namespace stagepipe
