// How a subcommand declares itself. The parser, the help and the shell completion are all made
// from these descriptions, so only parser.cc includes CLI11.
//
//   struct GreetArguments { std::string name; };
//   absl::Status Greet(const GreetArguments& args, Context& context);
//
//   Command GreetCommand() {
//     Command command{"greet", "Say hello"};
//     GreetArguments& args = command.Runs(Greet);
//     command.Argument("NAME", "Whom to greet", Into(args.name));
//     return command;
//   }

#ifndef KERNCACHE_CLIENT_CLI_COMMAND_H_
#define KERNCACHE_CLIENT_CLI_COMMAND_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cpp/connection.h"
#include "kerncache/client.h"

namespace kerncache::cli {

// What every command is given. Neither `client` nor `connection` connects until it is used.
struct Context {
  Client client;
  // For the calls that Client does not wrap.
  Connection connection;
  bool json = false;
};

// Takes one word of the command line, or says what is wrong with it.
using Setter = std::function<absl::Status(const std::string& word)>;

// Each parses a word into `target`, which must outlive the Setter.
Setter Into(std::string& target);
Setter Into(std::filesystem::path& target);
Setter Into(uint32_t& target);
Setter Into(absl::Duration& target);

struct Parameter {
  // "--rank" or "-o,--output" for an option, "NAME" for a positional argument.
  std::string names;
  // What the help calls an option's value. Empty for a flag and for a positional argument.
  std::string value_name;
  std::string help;
  Setter set;
  bool required = false;
  // Whether `set` is called for each of several words.
  bool repeated = false;
  // For a flag: whether it may be written as --flag=WORD. Without a word, `set` gets "true".
  bool takes_word = false;

  bool positional() const { return !names.starts_with('-'); }
};

struct Command {
  // Makes `body` the command's action, and returns its arguments, which live as long as the
  // command. NOT_FOUND from it exits with 1; INVALID_ARGUMENT, OUT_OF_RANGE and ALREADY_EXISTS with
  // 2; any other error with 3.
  template <typename Arguments>
  Arguments& Runs(absl::Status (*body)(const Arguments&, Context&)) {
    const auto arguments = std::make_shared<Arguments>();
    run = [body, arguments](Context& context) { return body(*arguments, context); };
    return *arguments;
  }

  // The result is valid until the next parameter is added. An argument starts out required.
  Parameter& Argument(std::string name, std::string help, Setter set);
  Parameter& Option(std::string names, std::string value_name, std::string help, Setter set);
  void Flag(std::string names, std::string help, bool& target);

  std::string name;
  // One line, for the list of commands.
  std::string summary;
  // Ends the command's own help.
  std::string details;
  // Unset if there are subcommands.
  std::function<absl::Status(Context&)> run;
  std::vector<Parameter> parameters;
  std::vector<Command> subcommands;
  // Whether a bad KERNCACHE_ variable is only a warning.
  bool ignores_bad_settings = false;
  // Whether to restart the user's own daemon first, if one has run on this host before.
  bool restarts_own_daemon = true;
  // Whether it runs for each file of a build, and so keeps quiet about the daemon and the settings.
  bool stands_for_compiler = false;
};

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_COMMAND_H_
