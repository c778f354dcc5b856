#include "engine/embedder.h"

#include <algorithm>
#include <ranges>

namespace stagepipe {
namespace {

Buffer room_in_queue(Pool& pool, std::size_t bytes) {
  if (std::optional<Buffer> room = pool.try_allocate(bytes)) return *std::move(room);
  if (bytes > pool.options().limit_bytes / 2) {
    fail(ErrorKind::does_not_fit,
         "these texts need {} in the queue; send fewer at once, or raise --max-queued-bytes",
         format_bytes(bytes));
  }
  fail(ErrorKind::overloaded, "the queue's memory is full (--max-queued-bytes); try again later");
}

}  // namespace

struct Embedder::Job {
  Admission::Ticket ticket;
  Encoder encoder;
  Call call;
  OnVectors on_vectors;  // Until it has ended.
  Buffer tokens;
  std::vector<Encoder::Row> rows;  // In `tokens`.
  // Its texts that wait, by length and index.
  std::map<std::pair<std::size_t, std::size_t>, Waiting::iterator, std::greater<>> waiting;
  Value vectors;
  std::size_t finished_count = 0;
  Admission::Timing timing;
  bool has_begun = false;
  bool goes_alone = false;  // One of its texts was in a microbatch that failed.
};

void Embedder::embed(Encoder encoder, std::span<const Encoding> texts, Call call,
                     OnVectors& on_vectors) {
  const auto job = std::make_shared<Job>(admission_.open(), std::move(encoder), std::move(call));
  if (const std::optional<Error> refusal = admission_.refusal()) throw Error(*refusal);
  std::size_t count = 0;
  for (const Encoding& text : texts) count += text.tokens.size();
  job->tokens = room_in_queue(pipeline_.request_pool(), 2 * count * sizeof(Token));
  Token* next = job->tokens.as<Token>().data();
  const auto store = [&](const std::vector<Token>& numbers) {
    return std::span(std::exchange(next, std::ranges::copy(numbers, next).out), numbers.size());
  };
  for (const Encoding& text : texts)
    job->rows.push_back({store(text.tokens), store(text.type_ids)});
  job->timing.input_ns = age_ns(job->call);
  job->on_vectors = std::move(on_vectors);
  ++admission_.waiting_outside;
  thread_.post([this, job] {
    for (std::size_t index = 0; index < job->rows.size(); ++index) queue({job, index});
    fill_pipeline();
  });
}

void Embedder::queue(const Text& text) {
  Job& job = *text.job;
  if (job.waiting.empty()) turns_.push_back(text.job);
  const std::size_t length = job.rows[text.index].tokens.size();
  job.waiting.emplace(std::pair(length, text.index), waiting_.emplace(length, text));
}

Embedder::Text Embedder::take(Waiting::iterator place) {
  const std::size_t length = place->first;
  Text text = std::move(waiting_.extract(place).mapped());
  Job& job = *text.job;
  job.waiting.erase({length, text.index});
  if (!std::exchange(job.has_begun, true)) {
    --admission_.waiting_outside;
    job.timing.queue_ns = age_ns(job.call) - job.timing.input_ns;
  }
  return text;
}

void Embedder::fill_pipeline() {
  while (!turns_.empty() && (turns_.front()->waiting.empty() || in_flight_ < pipeline_.window())) {
    const std::shared_ptr<Job> job = turns_.front();
    turns_.pop_front();
    if (job->call.cancel.stop_requested())
      end(*job, std::unexpected(Error(ErrorKind::cancelled, "the client has left")));
    if (job->waiting.empty()) continue;

    const std::size_t length = job->waiting.begin()->first.first;
    const std::size_t rows = job->goes_alone ? 1 : job->encoder.rows_beside(length);
    const std::size_t shortest = job->encoder.shortest_beside(length);
    std::vector<Text> texts{take(job->waiting.begin()->second)};
    for (auto next = waiting_.lower_bound(length);
         texts.size() < rows && next != waiting_.end() && next->first >= shortest;) {
      const auto place = next++;
      const Job& other = *place->second.job;
      if (!other.goes_alone && other.encoder.pooling.output() == job->encoder.pooling.output())
        texts.push_back(take(place));
    }
    if (!job->waiting.empty()) turns_.push_back(job);
    send(std::move(texts));
  }
}

void Embedder::send(std::vector<Text> texts) {
  const Job& first = *texts.front().job;
  Request request{.label = first.call.label};
  proto::Pooling& pooling = *request.metadata.mutable_pooling() = first.encoder.pooling;
  std::vector<Encoder::Row> rows;
  for (const Text& text : texts) {
    rows.push_back(text.job->rows[text.index]);
    pooling.add_lengths(static_cast<std::uint32_t>(rows.back().tokens.size()));
  }
  OnResult on_result = [this, texts = std::move(texts)](Result result) mutable {
    thread_.post([this, texts = std::move(texts), result = std::move(result)] {
      --in_flight_;
      receive(texts, result);
      fill_pipeline();
    });
  };
  ++in_flight_;
  try {
    const Signature& signature = pipeline_.signature();
    request.inputs =
        signature.bind_inputs(first.encoder.inputs_for(signature, rows), pipeline_.request_pool());
  } catch (const std::exception& exception) {
    return on_result(std::unexpected(to_error(exception)));
  }
  pipeline_.submit(std::move(request), std::move(on_result));
}

void Embedder::receive(const std::vector<Text>& texts, const Result& result) {
  for (const auto [row, text] : std::views::enumerate(texts)) {
    if (!text.job->on_vectors) continue;
    if (!result && texts.size() > 1 && !is_transient(result.error().kind())) {
      text.job->goes_alone = true;
      queue(text);
      continue;
    }
    try {
      if (!result) throw Error(result.error());
      const Value& vectors = result->outputs.at(0).value;
      const std::size_t width = vectors.shape.at(1);
      keep(text, vectors.bytes.as<const float>().subspan(row * width, width));
    } catch (const std::exception& exception) {
      end(*text.job, std::unexpected(to_error(exception)));
    }
  }
}

void Embedder::keep(const Text& text, std::span<const float> vector) {
  Job& job = *text.job;
  const Shape shape{std::ssize(job.rows), std::ssize(vector)};
  if (job.finished_count++ == 0) {
    job.vectors = {DataType::fp32, shape,
                   room_in_queue(pipeline_.request_pool(), job.rows.size() * vector.size_bytes())};
  }
  if (job.vectors.shape != shape)
    fail(ErrorKind::node_failed, "the model's vectors are not all of one width");
  std::ranges::copy(vector, &job.vectors.bytes.as<float>()[text.index * vector.size()]);
  if (job.finished_count == job.rows.size()) end(job, job.vectors);
}

void Embedder::end(Job& job, std::expected<Value, Error> result) {
  if (!job.on_vectors) return;
  while (!job.waiting.empty()) take(job.waiting.begin()->second);
  job.timing.compute_ns = age_ns(job.call) - job.timing.input_ns - job.timing.queue_ns;
  result ? admission_.count_success(job.call, job.rows.size(), job.timing)
         : admission_.count_failure(job.call, result.error());
  job.tokens = {};
  job.vectors = {};
  std::exchange(job.on_vectors, nullptr)(std::move(result));
}

}  // namespace stagepipe
