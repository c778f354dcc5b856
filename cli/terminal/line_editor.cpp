#include "cli/terminal/line_editor.h"

#include <clocale>
#include <csignal>
#include <iostream>

#include <unistd.h>

#include "base/utf8.h"

namespace stagepipe {

LineEditor::LineEditor() {
  struct sigaction wake{};  // Without SA_RESTART, so that it ends a read.
  wake.sa_handler = [](int) {};
  sigaction(SIGUSR1, &wake, nullptr);
  if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0) return;
  std::setlocale(LC_CTYPE, "C.UTF-8");
  history_.reset(history_init());
  editor_.reset(el_init("stagepipe", stdin, stdout, stderr));
  HistEvent event{};
  history(history_.get(), &event, H_SETSIZE, 1000);
  el_set(editor_.get(), EL_EDITOR, "emacs");
  el_set(editor_.get(), EL_HIST, history, history_.get());
  el_set(editor_.get(), EL_PROMPT, +[](EditLine*) { return "> "; });
}

std::optional<std::string> LineEditor::read(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [self = pthread_self()] { pthread_kill(self, SIGUSR1); });
  if (stop.stop_requested()) return std::nullopt;
  std::string line;
  if (editor_) {
    int count = 0;
    const char* typed = el_gets(editor_.get(), &count);
    if (typed == nullptr) return std::nullopt;
    HistEvent event{};
    history(history_.get(), &event, H_ENTER, typed);
    line = typed;
  } else if (!std::getline(std::cin, line)) {
    return std::nullopt;
  }
  line.erase(line.find_last_not_of("\r\n") + 1);
  return std::string(without_bom(line, "the input"));
}

}  // namespace stagepipe
