#pragma once

#include <array>

#include "base/task_thread.h"
#include "server/openai/completion_request.h"
#include "server/openai/transcriptions.h"
#include "stagepipe/engine.h"

namespace stagepipe {

// OpenAI's routes and their kin, without a socket: for the server, for batch jobs and for `chat`.
// Thread-safe.
class OpenAiFront {
 public:
  static constexpr std::string_view chat = "/v1/chat/completions";
  static constexpr std::string_view completions = "/v1/completions";
  static constexpr std::string_view embeddings = "/v1/embeddings";
  static constexpr std::string_view rerank = "/v1/rerank";
  static constexpr std::string_view transcriptions = "/v1/audio/transcriptions";
  // Those that take JSON.
  static constexpr std::array routes{chat,
                                     completions,
                                     embeddings,
                                     rerank,
                                     std::string_view("/tokenize"),
                                     std::string_view("/detokenize")};

  // Grammars are compiled on `compiler`, so that a slow one holds up only other grammars.
  explicit OpenAiFront(Engine& engine,
                       std::shared_ptr<TaskThread> compiler = std::make_shared<TaskThread>())
      : engine_(engine), compiler_(std::move(compiler)) {}

  // Tokenises on this thread. Either throws, or calls `respond` or moves it on.
  void post(std::string_view route, const boost::json::value& body, Call call, Respond& respond);

  // Likewise.
  void transcribe(AudioForm form, Call call, Respond& respond);

  // Its entry in /v1/models.
  [[nodiscard]] std::string model_json(std::time_t created) const;

  // The first route for text that the model serves. Throws why there is none.
  [[nodiscard]] std::string_view usual_route() const;

  // Blocks until the requests that have come are in the engine. Later ones may get no answer.
  void finish() { compiler_->finish(); }

 private:
  void check_name(const std::string& name) const;
  void check_serves(std::string_view route) const;
  void require_route(std::string_view route) const;
  [[nodiscard]] std::vector<std::string_view> served_routes() const;
  void complete(CompletionRequest request, Call call, Respond& respond);

  Engine& engine_;
  std::shared_ptr<TaskThread> compiler_;
};

}  // namespace stagepipe
