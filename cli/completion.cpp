#include "cli/completion.h"

#include <ranges>

#include <fmt/ranges.h>

namespace stagepipe {

std::string completion_script(const std::map<std::string, std::vector<std::string>>& options) {
  std::string cases;
  for (const auto& [command, names] : options)
    cases += fmt::format("      {}) words='{}' ;;\n", command, fmt::join(names, " "));
  return fmt::format(
      R"(if [ -n "${{ZSH_VERSION-}}" ]; then autoload -U +X bashcompinit && bashcompinit; fi
_stagepipe() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=''
  if ((COMP_CWORD == 1)); then
    words='{} --help --version'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _stagepipe stagepipe
)",
      fmt::join(options | std::views::keys, " "), cases);
}

}  // namespace stagepipe
