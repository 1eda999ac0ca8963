// kerncache completion

#include "absl/strings/str_replace.h"
#include "client/cli/commands.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

constexpr char kScript[] = R"end(_kerncache() {
  local word route= words= previous= current=${COMP_WORDS[COMP_CWORD]}
  for word in "${COMP_WORDS[@]:1:$((COMP_CWORD - 1))}"; do
    case "$route/$word" in
      @PATHS@) route+=/$word ;;
    esac
    [[ $word == -- ]] && return
    previous=$word
  done
  case $route in
@CASES@  esac
  [[ $current == -* ]] || words=${words%%--help*}
  [[ $previous == --endpoint ]] || COMPREPLY=($(compgen -W "$words" -- "$current"))
}
complete -o default -F _kerncache kerncache
)end";

// Adds the words that may follow `path`: subcommands, then --help, then the other options.
void Describe(const Command& command, const std::string& path, std::string& paths,
              std::string& cases) {
  std::string words;
  for (const Command& subcommand : command.subcommands) {
    const std::string subpath = path + "/" + subcommand.name;
    words += subcommand.name + " ";
    paths += (paths.empty() ? "" : "|") + subpath;
    Describe(subcommand, subpath, paths, cases);
  }
  words += "--help --endpoint --json";
  for (const Parameter& parameter : command.parameters) {
    if (!parameter.positional()) words += " " + absl::StrReplaceAll(parameter.names, {{",", " "}});
  }
  cases += fmt::format("    '{}') words='{}' ;;\n", path, words);
}

absl::Status Completion(const std::string& shell, Context&) {
  if (shell != "bash" && shell != "zsh") {
    return absl::InvalidArgumentError(Quote(shell) + " is neither bash nor zsh");
  }
  Command root;
  for (const CommandGroup& group : AllCommands()) {
    root.subcommands.insert(root.subcommands.end(), group.commands.begin(), group.commands.end());
  }
  std::string paths;
  std::string cases;
  Describe(root, "", paths, cases);
  if (shell == "zsh") fmt::print("autoload -U +X bashcompinit && bashcompinit\n");
  fmt::print("{}", absl::StrReplaceAll(kScript, {{"@PATHS@", paths}, {"@CASES@", cases}}));
  return absl::OkStatus();
}

}  // namespace

Command CompletionCommand() {
  Command command{"completion", "Print a shell completion script",
                  "Example:\n  source <(kerncache completion bash)"};
  command.restarts_own_daemon = false;
  command.Argument("SHELL", "bash or zsh", Into(command.Runs(Completion)));
  return command;
}

}  // namespace kerncache::cli
