#include "client/cli/parser.h"

#include <algorithm>

#include "CLI/App.hpp"
#include "CLI/Config.hpp"
#include "CLI/Formatter.hpp"
#include "common/text.h"
#include "common/version.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

using Words = std::vector<std::string>;

constexpr char kFooter[] = R"(Every command has its own --help.

Exit status: 0 done or hit, 1 miss, 2 bad usage or input, 3 any other failure.

Environment:
  KERNCACHE_CHECK             1 does as run --check
  KERNCACHE_ENABLE            1 switches every cache on in Python, as run does
  KERNCACHE_ENDPOINT          The default for --endpoint
  KERNCACHE_FREEZE_GEMMS      1 uses only the GEMM plans that were stored at the start
  KERNCACHE_GEMMS             1 does as run --gemms
  KERNCACHE_LABEL             The default for run --label
  KERNCACHE_MAX_WAIT          How long a compile may wait for another process's (default 5m)
  KERNCACHE_NAMESPACE         The namespace to write, instead of your own
  KERNCACHE_PRELOAD           Archives for your own daemon to import once, separated by colons
  KERNCACHE_READ_NAMESPACES   Namespaces to read first, separated by commas
  KERNCACHE_REFRESH           1 does as run --refresh
  KERNCACHE_SHARE             The default for run --share
  KERNCACHE_SKIP_TRACING      1 or check does as run --skip-tracing
  KERNCACHE_TIMEOUT           How long the daemon may be silent (default 10s)
  KERNCACHE_TRUSTED_USERS     Other users whose daemon may serve you
  KERNCACHE_TOKEN, KERNCACHE_TLS_CA, KERNCACHE_TLS_CERT, KERNCACHE_TLS_KEY, KERNCACHE_PLAINTEXT
                              Credentials for a daemon on TCP)";

// A repeated argument takes the rest of the command line, word for word.
bool TakesRest(const Parameter& parameter) { return parameter.positional() && parameter.repeated; }

void Declare(CLI::App& app, const Parameter& parameter) {
  const auto set = [parameter](const CLI::results_t& words) {
    for (const std::string& word : words) {
      if (const absl::Status status = parameter.set(word); !status.ok()) {
        throw CLI::ValidationError(parameter.names, std::string{status.message()});
      }
    }
    return true;
  };
  if (parameter.takes_word) {
    CLI::Option& flag = *app.add_option(parameter.names, set, parameter.help);
    flag.expected(0)->type_name("")->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    return;
  }
  if (!parameter.positional() && parameter.value_name.empty()) {
    app.add_flag_callback(
           parameter.names, [set] { set({""}); }, parameter.help)
        ->disable_flag_override();
    return;
  }
  CLI::Option& option = *app.add_option(parameter.names, set, parameter.help);
  option.type_name(parameter.value_name)->required(parameter.required && !TakesRest(parameter));
  if (parameter.repeated) option.multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

// These may come before the command's name or after it.
void DeclareCommonOptions(CLI::App& app, Invocation& invocation) {
  Command common;
  common.Option("--endpoint", "ADDRESS", "The daemon: unix:DIR/grpc.sock or HOST:PORT",
                [&invocation](const std::string& word) {
                  invocation.endpoint = word;
                  return absl::OkStatus();
                });
  common.Flag("--json", "Print JSON for scripts", invocation.json);
  for (const Parameter& parameter : common.parameters) Declare(app, parameter);
}

CLI::App& Declare(CLI::App& parent, const Command& command, Invocation& invocation) {
  CLI::App& app = *parent.add_subcommand(command.name, command.summary);
  app.footer(command.details)->group("Commands");
  for (const Parameter& parameter : command.parameters) Declare(app, parameter);
  DeclareCommonOptions(app, invocation);
  for (const Command& subcommand : command.subcommands) Declare(app, subcommand, invocation);
  if (command.run) {
    app.require_subcommand(0, 0)->callback([&] { invocation.command = &command; });
  } else {
    app.require_subcommand(1);
  }
  return app;
}

// Returns the first word that is neither an option nor its value.
Words::iterator SkipOptions(Words::iterator word, Words::iterator end,
                            const std::vector<Parameter>& parameters = {}) {
  const auto takes_value = [&](const std::string& option) {
    const auto found = std::ranges::find(parameters, option, &Parameter::names);
    return option == "--endpoint" || (found != parameters.end() && !found->value_name.empty());
  };
  while (word != end && word->starts_with('-') && *word != "--") {
    word += takes_value(*word) && word + 1 != end ? 2 : 1;
  }
  return word;
}

const Command* FindCommand(const std::vector<CommandGroup>& groups, const std::string& name) {
  for (const CommandGroup& group : groups) {
    const auto found = std::ranges::find(group.commands, name, &Command::name);
    if (found != group.commands.end()) return &*found;
  }
  return nullptr;
}

// Moves another program's command line out of `words`, because CLI11 would interpret it.
absl::Status TakeRest(const Command& command, Words::iterator name, Words& words) {
  if (command.parameters.empty() || !TakesRest(command.parameters.back())) return absl::OkStatus();
  const auto rest = SkipOptions(name + 1, words.end(), command.parameters);
  const bool marked = rest != words.end() && *rest == "--";
  for (auto word = marked ? rest + 1 : rest; word != words.end(); ++word) {
    KC_RETURN_IF_ERROR(command.parameters.back().set(*word));
  }
  words.erase(rest, words.end());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Invocation> ParseCommandLine(const std::vector<CommandGroup>& groups, Words words) {
  std::string help_command = "kerncache";
  if (const auto name = SkipOptions(words.begin(), words.end()); name != words.end()) {
    const Command* command = FindCommand(groups, *name);
    if (command == nullptr) {
      return absl::InvalidArgumentError(
          fmt::format("there is no command {}; see kerncache --help", Quote(*name)));
    }
    help_command += " " + command->name;
    KC_RETURN_IF_ERROR(TakeRest(*command, name, words));
  }

  Invocation invocation;
  CLI::App app("Use and manage this node's cache of compiled PyTorch artifacts.", "kerncache");
  app.footer(kFooter)->require_subcommand(1);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.set_version_flag("--version", fmt::format("kerncache {}", kVersion));
  DeclareCommonOptions(app, invocation);
  for (const CommandGroup& group : groups) {
    for (const Command& command : group.commands) {
      Declare(app, command, invocation).group(group.title);
    }
  }

  try {
    std::ranges::reverse(words);
    app.parse(std::move(words));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Invocation();
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(fmt::format("{}; see {} --help", error.what(), help_command));
  }
  return invocation;
}

}  // namespace kerncache::cli
