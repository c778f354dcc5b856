#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include <histedit.h>

namespace stagepipe {

// Reads stdin: at a terminal with a prompt, editing and history; otherwise as it is.
class LineEditor {
 public:
  LineEditor();

  [[nodiscard]] bool is_at_terminal() const { return editor_ != nullptr; }

  // Without its line break. Nothing at the end of the input, or once `stop` has come.
  [[nodiscard]] std::optional<std::string> read(const std::stop_token& stop);

 private:
  std::unique_ptr<History, decltype(&history_end)> history_{nullptr, history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
};

}  // namespace stagepipe
