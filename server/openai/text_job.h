#pragma once

#include <filesystem>
#include <future>
#include <stop_token>

#include "server/openai/front.h"
#include "store/files/result_lines.h"
#include "store/files/text_lines.h"

namespace stagepipe {

// One file of requests: OpenAI's batch format if it ends in .jsonl, or a text a line if in .txt.
// Results are written in the input's order, so only a window of lines is ever in memory.
class TextJob {
 public:
  [[nodiscard]] static bool takes(const std::filesystem::path& input);

  struct Settings {
    std::string
        mark;  // Changes with the model, its text files and all else that decides an answer.
    std::optional<std::uint32_t> max_tokens;  // For the lines of a .txt.
  };
  [[nodiscard]] static Settings settings_of(const Engine& engine,
                                            std::optional<std::uint32_t> max_tokens);

  // With `resumes`, it keeps the results up to the first that is missing or out of date. Throws
  // `invalid`, and changes no file yet. An empty `output` is stdout.
  TextJob(const Engine& engine, Settings settings, const std::filesystem::path& input,
          const std::filesystem::path& output, bool resumes);

  // Logs progress, and the first lines that fail. Throws if it has to end early.
  void run(OpenAiFront& front, const std::stop_token& drain, const std::stop_token& give_up);

  [[nodiscard]] bool has_work() const { return next_.has_value(); }
  [[nodiscard]] std::size_t kept_count() const { return kept_count_; }
  [[nodiscard]] std::size_t done_count() const { return done_count_; }      // Beside the kept ones.
  [[nodiscard]] std::size_t failed_count() const { return failed_count_; }  // Among both.

 private:
  struct Pending {
    std::size_t number = 0;
    std::size_t bytes = 0;
    std::string id;
    std::string custom_id;  // As JSON.
    std::future<HttpReply> reply;
  };

  [[nodiscard]] std::string id_of(const TextLines::Line& line) const;
  [[nodiscard]] Pending start(OpenAiFront& front, const TextLines::Line& line,
                              const std::stop_token& cancel) const;
  void write(Pending pending);

  const Engine& engine_;
  std::string name_;
  bool is_plain_;
  std::string_view plain_route_;
  Settings settings_;
  TextLines lines_;
  ResultLines results_;
  std::optional<TextLines::Line> next_;
  std::size_t kept_count_ = 0;
  std::size_t done_count_ = 0;
  std::size_t failed_count_ = 0;
};

}  // namespace stagepipe
