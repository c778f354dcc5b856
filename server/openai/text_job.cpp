#include "server/openai/text_job.h"

#include <deque>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <spdlog/spdlog.h>

#include "base/json.h"
#include "base/printable.h"
#include "base/sha256.h"
#include "base/words.h"
#include "engine/parts.h"
#include "store/files/answer_files.h"

namespace stagepipe {
namespace {

constexpr std::size_t max_pending_lines = 1024;
constexpr std::size_t max_pending_bytes = 2_MiB;
constexpr std::size_t max_logged_failures = 20;
constexpr std::string_view no_error = R"("error":null)";

boost::json::object body_for_text(std::string_view route, std::string_view text) {
  if (route != OpenAiFront::chat)
    return {{route == OpenAiFront::embeddings ? "input" : "prompt", text}};
  return {{"messages",
           boost::json::array(1, boost::json::object{{"role", "user"}, {"content", text}})}};
}

std::pair<std::string_view, boost::json::object> read_batch_line(Fields& fields) {
  if (fields.find("url") == nullptr) {
    fields.refuse(
        "url",
        R"( is missing; a line is like {"url": "/v1/embeddings", "body": {"input": "a"}}, and a .txt file has bare texts)");
  }
  const auto* route = std::ranges::find(OpenAiFront::routes, fields.needed_text("url"));
  if (route == OpenAiFront::routes.end())
    fields.refuse("url",
                  " must be /v1/chat/completions, /v1/completions, /v1/embeddings or /v1/rerank");
  if (lowercase(fields.text("method").value_or("post")) != "post")
    fields.refuse("method", " must be POST");
  Fields body(fields.need("body"), "body");
  fields.refuse_the_rest();
  body.allow_only("stream", false);
  boost::json::object members = body.members();
  members.erase("model");  // The command names it.
  return {*route, std::move(members)};
}

}  // namespace

bool TextJob::takes(const std::filesystem::path& input) {
  const std::string extension = lowercase(input.extension().string());
  return extension == ".jsonl" || extension == ".txt";
}

TextJob::Settings TextJob::settings_of(const Engine& engine,
                                       std::optional<std::uint32_t> max_tokens) {
  const EngineOptions& options = engine.parts().options;
  Sha256 hash;
  hash.add(mark_of_model(options.plan()));
  for (const auto& [name, file] : options.plan().text_files) hash.add(name + Sha256::of_file(file));
  const StateChoices& state = options.plan().state;
  hash.add(fmt::format(
      "{} {} {} {}", options.pooling ? std::to_underlying(*options.pooling) + 1 : 0,
      state.max_context.value_or(0), state.cache_is_fp16 == true, state.is_packed == false));
  hash.add(fmt::format(" {}", max_tokens.value_or(0)));
  return {hash.finish(), max_tokens};
}

TextJob::TextJob(const Engine& engine, Settings settings, const std::filesystem::path& input,
                 const std::filesystem::path& output, bool resumes)
    : engine_(engine),
      name_(quote(input.string())),
      is_plain_(lowercase(input.extension().string()) == ".txt"),
      settings_(std::move(settings)),
      lines_(input),
      results_(output),
      next_(lines_.next()) {
  if (!next_) fail(ErrorKind::invalid, "{} has no lines", name_);
  for (; resumes && next_; next_ = lines_.next()) {
    const std::optional<std::string> result = results_.keep(id_of(*next_));
    if (!result) break;
    ++kept_count_;
    if (!result->ends_with(fmt::format("{}}}", no_error))) ++failed_count_;
  }
  if (resumes && !next_ && results_.has_more()) {
    fail(ErrorKind::invalid,
         "{} has more results than {} has lines; give another --output, or leave out --resume to "
         "replace them",
         quote(output.string()), name_);
  }
  if (!next_ || results_.other_id().empty()) return;
  if (!results_.other_id().contains(settings_.mark.substr(0, 12))) {
    fail(ErrorKind::invalid,
         "the results in {} are of other settings, or of model files that have been changed or "
         "copied since; give another --output, or leave out --resume to replace them",
         quote(output.string()));
  }
  if (kept_count_ == 0) {
    fail(ErrorKind::invalid,
         "the results in {} are of another input than {}, from its first line on; give another "
         "--output, or leave out --resume to replace them",
         quote(output.string()), name_);
  }
  spdlog::warn("{} has changed at line {}, so all from there on is done again", name_,
               next_->number);
}

std::string TextJob::id_of(const TextLines::Line& line) const {
  Sha256 hash;
  hash.add(line.text);
  return fmt::format("{}{:.12}-{}-{:.12}", ResultLines::id_start, settings_.mark, line.number,
                     hash.finish());
}

void TextJob::run(OpenAiFront& front, const std::stop_token& drain,
                  const std::stop_token& give_up) {
  using namespace std::chrono_literals;
  if (is_plain_ && next_) plain_route_ = front.usual_route();
  if (settings_.max_tokens && plain_route_ == OpenAiFront::embeddings)
    fail(ErrorKind::invalid, "this model embeds, and makes no tokens; leave out --max-tokens");
  results_.begin();
  // An interrupted job finishes what is pending, and generations are slow.
  const std::size_t places = next_ ? engine_.parts().pipeline.plan().total_sequences() : 0;
  const std::size_t most_lines =
      places > 0 ? std::min(4 * places, max_pending_lines) : max_pending_lines;
  std::deque<Pending> pending;
  std::size_t bytes = 0;
  auto next_progress = std::chrono::steady_clock::now() + 2s;
  while (true) {
    for (; next_ && !drain.stop_requested() && pending.size() < most_lines &&
           bytes < max_pending_bytes;
         next_ = lines_.next())
      bytes += pending.emplace_back(start(front, *next_, give_up)).bytes;
    if (pending.empty()) break;
    if (pending.front().reply.wait_for(1s) == std::future_status::ready) {
      bytes -= pending.front().bytes;
      write(std::move(pending.front()));
      pending.pop_front();
    }
    if (const auto now = std::chrono::steady_clock::now(); now >= next_progress) {
      spdlog::info("{}: {} done", name_, count_of(kept_count_ + done_count_, "line"));
      next_progress = now + 2s;
    }
  }
  results_.finish();
  if (next_)
    fail(ErrorKind::failed, "interrupted before line {} of {}; go on with --resume", next_->number,
         name_);
}

TextJob::Pending TextJob::start(OpenAiFront& front, const TextLines::Line& line,
                                const std::stop_token& cancel) const {
  std::promise<HttpReply> promise;
  Pending pending{line.number, line.text.size(), id_of(line),
                  fmt::format(R"("line-{}")", line.number), promise.get_future()};
  Respond respond = [promise = std::move(promise)](HttpReply reply) mutable {
    promise.set_value(std::move(reply));
  };
  try {
    if (line.fault) throw Error(*line.fault);
    const Call call{.label = pending.id, .cancel = cancel};
    if (is_plain_) {
      boost::json::object body = body_for_text(plain_route_, line.text);
      if (settings_.max_tokens) body["max_tokens"] = *settings_.max_tokens;
      front.post(plain_route_, body, call, respond);
      return pending;
    }
    const boost::json::value json = parse_request_json(line.text);
    Fields fields(json);
    if (const boost::json::value* id = fields.find("custom_id")) pending.custom_id = serialize(*id);
    const auto [route, body] = read_batch_line(fields);
    front.post(route, body, call, respond);
  } catch (const std::exception& exception) {
    respond(openai_error_reply(exception));
  }
  return pending;
}

void TextJob::write(Pending pending) {
  HttpReply reply = pending.reply.get();
  const unsigned status = reply.status;
  const std::string body = whole_body(std::move(reply));
  std::string error(no_error);
  if (status != 200) {
    const std::string message(boost::json::parse(body).at_pointer("/error/message").as_string());
    // Not this line's fault, so it must not count as done.
    if (status == 503 || engine_.parts().pipeline.why_refused())
      fail(ErrorKind::failed, "stopped at line {} of {}: {}; go on with --resume", pending.number,
           name_, message);
    if (++failed_count_ <= max_logged_failures)
      spdlog::error("{}, line {}: {}", name_, pending.number, message);
    error = fmt::format(R"("error":{{"code":"{}","message":{}}})", status,
                        json_string(fmt::format("line {}: {}", pending.number, message)));
  }
  results_.write(
      pending.id,
      fmt::format(
          R"("custom_id":{},"response":{{"status_code":{},"request_id":"{}","body":{}}},{})",
          pending.custom_id, status, pending.id, body, error));
  ++done_count_;
}

}  // namespace stagepipe
