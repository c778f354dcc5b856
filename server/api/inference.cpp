#include "server/api/inference.h"

#include <future>

#include "base/clock.h"
#include "base/json.h"
#include "base/printable.h"
#include "base/sha256.h"
#include "base/words.h"
#include "server/api/access.h"
#include "server/http/server.h"
#include "server/kserve/generate_request.h"
#include "server/kserve/infer_reply.h"

namespace stagepipe {
namespace {

// Converting less takes no longer than handing it to another thread. Binary tensors are only
// copied.
constexpr std::size_t max_inline_bytes = 32_KiB;
constexpr std::size_t max_inline_binary_bytes = 2_MiB;

std::optional<std::size_t> json_bytes_of(const HttpRequest& request) {
  const auto header = request.headers.find("inference-header-content-length");
  if (header == request.headers.end()) return std::nullopt;
  if (const auto bytes = parse_number<std::size_t>(header->second)) return bytes;
  fail(ErrorKind::invalid, "Inference-Header-Content-Length must be a count of bytes, not {}",
       quote(header->second));
}

bool is_quick_to_decode(const HttpRequest& request) {
  const std::size_t json_bytes =
      parse_number<std::size_t>(request.header("inference-header-content-length"))
          .value_or(request.body.size());
  return json_bytes <= max_inline_bytes && request.body.size() <= max_inline_binary_bytes &&
         request.header("content-encoding").empty();
}

bool is_quick_to_encode(const Answer& answer, const ReplyForm& form) {
  const auto is_sent_as_it_is = [](const ReplyForm::Output& output) {
    return output.binary && output.classes == 0;
  };
  return std::ranges::all_of(answer.outputs,
                             [](const NumberedValue& output) {
                               return output.value.bytes.size() <= max_inline_bytes;
                             }) ||
         std::ranges::all_of(form.outputs, is_sent_as_it_is);
}

// 0 for a timeout of 0.
std::int64_t deadline_after(std::int64_t arrived_ns, std::uint64_t microseconds) {
  constexpr std::uint64_t max_microseconds = 1'000'000'000'000;
  return microseconds == 0
             ? 0
             : arrived_ns +
                   1000 * static_cast<std::int64_t>(std::min(microseconds, max_microseconds));
}

// A hit shows in the timing, so only those who share a key and a salt share prefixes.
std::string private_salt(const HttpRequest& request, std::string_view salt) {
  const std::string key = offered_key(request);
  Sha256 hash;
  hash.add(fmt::format("{} {}{}", key.size(), key, salt));
  return hash.finish();
}

}  // namespace

void Inference::convert(bool is_quick, TaskThread::Task task) {
  is_quick ? task() : converter_.post(std::move(task));
}

void Inference::catch_up() {
  std::promise<void> reached;
  const std::future<void> caught_up = reached.get_future();
  converter_.post([reached = std::move(reached)]() mutable { reached.set_value(); });
  caught_up.wait();
}

Buffer Inference::plain_body(HttpRequest& request) const {
  const Coding coding = coding_named(request.header("content-encoding"));
  if (coding == Coding::identity) return std::exchange(request.body, {});
  try {
    return decompress(request.body, coding, max_body_bytes_, pipeline_.request_pool());
  } catch (const std::bad_alloc&) {
    throw queue_refusal(pipeline_.request_pool(), std::exchange(request.body, {}).size());
  }
}

void Inference::refuse(const Error& error, Call& call) {
  statistics_.add_failure(error, call.client_left.stop_requested(),
                          steady_nanoseconds() - call.arrived_ns);
  call.respond(error_reply(error));
}

void Inference::infer(HttpRequest request, Respond respond) {
  const bool is_quick = is_quick_to_decode(request);
  Call call{std::move(respond), request.client_left, steady_nanoseconds()};
  // A sequence's requests keep the order in which they came.
  convert(is_quick && pipeline_.workload().kind != ModelKind::stateful,
          [this, request = std::move(request), call = std::move(call)]() mutable {
            try {
              submit(std::move(request), call);
            } catch (const std::exception& exception) {
              refuse(to_error(exception), call);
            }
          });
}

void Inference::submit(HttpRequest request, Call& call) {
  constexpr std::size_t max_label_bytes = 128;
  pipeline_.check_takes_tensors();
  Pool& pool = pipeline_.request_pool();
  Buffer body = plain_body(request);
  InferRequest asked;
  try {
    asked = decode_infer_request(body, json_bytes_of(request), pipeline_.signature(), pool);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::does_not_fit) throw;
    const std::size_t bytes = std::exchange(body, {}).size();
    throw queue_refusal(pool, bytes);
  }
  body = {};
  asked.form.has_batch_axis = pipeline_.workload().max_batch > 0;
  Request work{.inputs = pipeline_.signature().bind_inputs(std::move(asked.inputs), pool),
               .label = asked.form.id.substr(0, max_label_bytes),
               .priority = asked.priority,
               .client_left = call.client_left};
  work.deadline_ns = deadline_after(call.arrived_ns, asked.timeout_microseconds);
  call.input_ns = steady_nanoseconds() - call.arrived_ns;

  const Coding coding = preferred_coding(request.header("accept-encoding"));
  OnResult reply = [this, coding, form = std::move(asked.form),
                    call = std::move(call)](Result result) mutable {
    if (!result) return refuse(result.error(), call);
    const bool is_quick = is_quick_to_encode(*result, form);
    convert(is_quick, [this, coding, form = std::move(form), call = std::move(call),
                       done = *std::move(result)]() mutable { answer(done, form, coding, call); });
  };
  pipeline_.submit(
      std::move(work), asked.sequence, [this, reply = std::move(reply)](Result result) mutable {
        // A step has changed its sequence's state, so its result must not be refused.
        if (result)
          room_.place(*std::move(result), pipeline_.workload().kind != ModelKind::stateful,
                      std::move(reply));
        else
          reply(std::move(result));
      });
}

void Inference::answer(const Answer& answer, const ReplyForm& form, Coding coding, Call& call) {
  const std::int64_t start_ns = steady_nanoseconds();
  try {
    HttpReply reply = compress(
        encode_infer_reply(model_name_, form, pipeline_.signature().name_outputs(answer.outputs)),
        coding);
    const std::int64_t now_ns = steady_nanoseconds();
    statistics_.add_success(answer.rows, {call.input_ns, answer.queue_ns, answer.compute_ns,
                                          now_ns - start_ns, now_ns - call.arrived_ns});
    call.respond(std::move(reply));
  } catch (const std::exception& exception) {
    refuse(to_error(exception), call);
  }
}

void Inference::generate(HttpRequest request, Respond respond, bool streams) {
  const bool is_quick = is_quick_to_decode(request);
  Call call{std::move(respond), request.client_left, steady_nanoseconds()};
  convert(is_quick, [this, streams, request = std::move(request),
                     call = std::move(call)]() mutable {
    Prompt prompt;
    try {
      GenerateRequest asked = decode_generate_request(plain_body(request));
      prompt = std::move(asked.prompt);
      prompt.deadline_ns = deadline_after(call.arrived_ns, asked.timeout_microseconds);
      prompt.cache_salt = private_salt(request, asked.cache_salt);
      pipeline_.check_prompt(prompt);
    } catch (const std::exception& exception) {
      return refuse(to_error(exception), call);
    }
    const std::stop_token client_left = call.client_left;
    pipeline_.generate(
        std::move(prompt), client_left,
        [this, streams, call = std::move(call), tokens = Tokens(), has_begun = false,
         stream = std::shared_ptr<BodyStream>()](const auto& event) mutable {
          const std::int64_t took_ns = steady_nanoseconds() - call.arrived_ns;
          if (!event && !stream) return refuse(event.error(), call);
          if (!event) {
            statistics_.add_failure(event.error(), call.client_left.stop_requested(), took_ns);
            return stream->push(
                fmt::format("data: {{\"error\":{}}}\n\n", json_string(event.error().what())), true);
          }
          const bool is_last = event->finish != Finish::not_yet;
          statistics_.add_token();
          if (!std::exchange(has_begun, true)) statistics_.add_first_token(took_ns);
          if (is_last) {
            statistics_.add_success(1, {.queue_ns = event->queue_ns,
                                        .compute_ns = took_ns - event->queue_ns,
                                        .total_ns = took_ns});
          }
          tokens.push_back(event->token);
          if (!streams)
            return is_last ? call.respond(json_reply(encode_tokens(tokens, event->finish)))
                           : void();
          // The stream begins with the first token, so that an earlier error has its own status.
          if (!stream) call.respond(event_stream_reply(stream = std::make_shared<BodyStream>()));
          stream->push("data: " + encode_tokens(std::exchange(tokens, {}), event->finish) + "\n\n",
                     is_last);
        });
  });
}

}  // namespace stagepipe
