#pragma once

#include <list>
#include <map>

#include "base/task_thread.h"
#include "engine/admission.h"
#include "engine/encoder.h"

namespace stagepipe {

// Runs texts through an encoder. Texts of like length share microbatches, whichever calls they come
// from, and calls take turns, so a small one does not wait for a large one. Thread-safe.
class Embedder {
 public:
  // FP32 [texts, width]. It runs on the embedder's thread, and must not throw.
  using OnVectors = std::move_only_function<void(std::expected<Value, Error>)>;

  Embedder(Pipeline& pipeline, Admission& admission) : pipeline_(pipeline), admission_(admission) {}

  // Either throws, or moves `on_vectors` on. Tokens and vectors count against the queue's bytes.
  void embed(Encoder encoder, std::span<const Encoding> texts, Call call, OnVectors& on_vectors);

 private:
  struct Job;
  struct Text {
    std::shared_ptr<Job> job;
    std::size_t index = 0;
  };
  using Waiting = std::multimap<std::size_t, Text, std::greater<>>;  // By length.

  void queue(const Text& text);
  Text take(Waiting::iterator place);
  void fill_pipeline();
  void send(std::vector<Text> texts);
  void receive(const std::vector<Text>& texts, const Result& result);
  void keep(const Text& text, std::span<const float> vector);
  void end(Job& job, std::expected<Value, Error> result);

  Pipeline& pipeline_;
  Admission& admission_;

  // For `thread_` alone.
  Waiting waiting_;
  std::list<std::shared_ptr<Job>> turns_;  // Each job with texts that wait, and some without.
  std::size_t in_flight_ = 0;
  TaskThread thread_;
};

}  // namespace stagepipe
