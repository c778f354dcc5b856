#include "cli/commands/conversation.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/scope/scope_exit.hpp>

#include "base/printable.h"
#include "base/utf8.h"
#include "base/words.h"
#include "cli/terminal/line_editor.h"

namespace stagepipe {
namespace {

// A model could otherwise write a terminal's commands.
void print_as_text(std::FILE* file, std::string_view text) {
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\n\t"), text.size());
    fmt::print(file, "{}{}", printable(text.substr(0, end)), text.substr(end, 1));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  std::fflush(file);
}

// Prints one answer as it comes, with its reasoning and its speed on stderr.
class PrintedAnswer {
 public:
  void take(std::string_view piece) {
    unread_ += piece;
    for (std::size_t end = 0; (end = unread_.find('\n')) != std::string::npos;
         unread_.erase(0, end + 1)) {
      if (unread_.starts_with("data: {")) take_chunk(unread_.substr(6, end - 6));
    }
  }

  std::string finish() {
    fmt::println("");
    std::fflush(stdout);
    if (token_count_ == 0) return content_;
    const std::chrono::duration<double> wait = first_ - began_;
    const std::chrono::duration<double> rest = Clock::now() - first_;
    fmt::println(stderr, "[{}{}; {:.1f} tokens a second; the first after {:.2f} s]",
                 count_of(token_count_, "token"), is_cut_ ? ", cut short" : "",
                 static_cast<double>(token_count_ - 1) / rest.count(), wait.count());
    return content_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  void take_chunk(const std::string& json) {
    const boost::json::value chunk = boost::json::parse(json);
    const auto find = [&](std::string_view pointer) {
      const auto found = chunk.try_at_pointer(pointer);
      return found ? *found : boost::json::value();
    };
    if (!find("/error").is_null()) fail(ErrorKind::failed, "{}", reason_in(json));
    if (first_ == Clock::time_point()) first_ = Clock::now();
    if (const auto text = find("/choices/0/delta/reasoning_content"); text.is_string()) {
      print_as_text(stderr, text.get_string());
      is_reasoning_ = true;
    }
    if (const auto text = find("/choices/0/delta/content"); text.is_string()) {
      if (std::exchange(is_reasoning_, false)) print_as_text(stderr, "\n\n");
      print_as_text(stdout, text.get_string());
      content_ += text.get_string();
    }
    is_cut_ = is_cut_ || find("/choices/0/finish_reason") == "length";
    if (const auto count = find("/usage/completion_tokens"); count.is_int64())
      token_count_ = count.get_int64();
  }

  std::string unread_;
  std::string content_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point first_;
  std::size_t token_count_ = 0;
  bool is_reasoning_ = false;
  bool is_cut_ = false;
};

boost::json::object message_from(const char* role, std::string_view text) {
  if (!is_utf8(text)) fail(ErrorKind::invalid, "the message is not UTF-8");
  return {{"role", role}, {"content", text}};
}

std::string answer_to(const boost::json::array& messages, const ChatCommand& command,
                      const AskModel& ask, Interrupts& interrupts) {
  boost::json::object request{{"messages", messages},
                              {"stream", true},
                              {"stream_options", boost::json::object{{"include_usage", true}}}};
  if (command.temperature) request["temperature"] = *command.temperature;
  if (command.max_tokens) request["max_tokens"] = *command.max_tokens;
  const std::stop_source cancel;
  const boost::scope::scope_exit end_diversion([&] { cancel.request_stop(); });
  const std::stop_callback on_drain(interrupts.drain(), [&] { cancel.request_stop(); });
  if (isatty(STDIN_FILENO) != 0) interrupts.divert_to(cancel);
  PrintedAnswer answer;
  ask(request, [&](std::string_view piece) { answer.take(piece); }, cancel.get_token());
  return answer.finish();
}

}  // namespace

int converse(const ChatCommand& command, const AskModel& ask, Interrupts& interrupts) {
  LineEditor editor;
  if (editor.is_at_terminal())
    fmt::println("Ctrl-C ends an answer, /clear begins anew, and Ctrl-D leaves.");
  boost::json::array first;
  if (command.system) first.push_back(message_from("system", *command.system));
  boost::json::array messages = first;
  while (const std::optional<std::string> line = editor.read(interrupts.drain())) {
    if (trim(*line) == "/clear") messages = first;
    if (trim(*line) == "/clear" || trim(*line).empty()) continue;
    try {
      boost::json::array longer = messages;
      longer.push_back(message_from("user", *line));
      longer.push_back(message_from("assistant", answer_to(longer, command, ask, interrupts)));
      messages = std::move(longer);
    } catch (const Error& error) {
      if (!editor.is_at_terminal()) throw;
      fmt::println(stderr, "error: {}", error.what());
    }
  }
  if (editor.is_at_terminal()) fmt::println("");
  return 0;
}

}  // namespace stagepipe
