// kerncache put, kerncache get

#include <cstdio>
#include <memory>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "client/cpp/local_files.h"
#include "common/files.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

namespace fs = std::filesystem;

void AddFieldOption(Command& command, std::map<std::string, std::string>& fields) {
  const auto set = [&fields](const std::string& word) {
    const size_t equals = word.find('=');
    if (equals == 0 || equals == std::string::npos) {
      return absl::InvalidArgumentError(Quote(word) + " is not of the form NAME=VALUE");
    }
    fields[word.substr(0, equals)] = word.substr(equals + 1);
    return absl::OkStatus();
  };
  command.Option("--field", "NAME=VALUE", "What went into the key, for `why`; may be repeated", set)
      .repeated = true;
}

struct PutArguments {
  v1::Key key;
  fs::path path;
  PutOptions options;
};

absl::Status Put(const PutArguments& args, Context& context) {
  Progress progress;
  PutOptions options = args.options;
  options.on_progress = progress.ForTransfer("Storing");
  KC_ASSIGN_OR_RETURN(const v1::Entry entry, context.client.PutPath(args.key, args.path, options));
  if (context.json) PrintJson(entry);
  return absl::OkStatus();
}

struct GetArguments {
  v1::Key key;
  fs::path path;
  GetOptions options;
};

// Writes to standard output, a pipe or a device, none of which a rename may replace.
absl::StatusOr<std::optional<v1::Entry>> GetIntoStream(const GetArguments& args,
                                                       const Client& client) {
  const auto close = [](FILE* file) { file == stdout ? std::fflush(file) : std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> stream(
      args.path == "-" ? stdout : std::fopen(args.path.c_str(), "we"), close);
  if (stream == nullptr) return FileError("write", args.path);

  const auto check = [&](const v1::Entry& entry) {
    if (IsPlainBytes(entry.files())) return absl::OkStatus();
    return absl::InvalidArgumentError(Quote(args.key.name()) + " is a directory: give -o a path");
  };
  const auto write = [&](std::string_view bytes) {
    const bool written = std::fwrite(bytes.data(), 1, bytes.size(), stream.get()) == bytes.size() &&
                         std::fflush(stream.get()) == 0;
    return written ? absl::OkStatus() : FileError("write", args.path);
  };
  return client.GetStream(args.key, check, write, args.options);
}

absl::Status Get(const GetArguments& args, Context& context) {
  if (args.path == "-" && context.json) {
    return absl::InvalidArgumentError("--json and -o - would both write to standard output");
  }
  Progress progress;
  GetOptions options = args.options;
  options.on_progress = progress.ForTransfer("Fetching");
  std::error_code ignored;
  KC_ASSIGN_OR_RETURN(const std::optional<v1::Entry> entry,
                      args.path == "-" || fs::is_other(args.path, ignored)
                          ? GetIntoStream(args, context.client)
                          : context.client.GetPath(args.key, args.path, options));
  if (!entry) return Miss(args.key);
  if (context.json) PrintJson(*entry);
  return absl::OkStatus();
}

}  // namespace

Command PutCommand() {
  Command command{
      "put", "Store a file or a directory",
      "The value replaces the previous one whole. Links to files are stored by content."};
  PutArguments& args = command.Runs(Put);
  AddKeyParameters(command, args.key);
  command.Argument("PATH", "The file or the directory", Into(args.path));
  command.Option("--lifetime", "TIME", "Drop it after, say, 7d", Into(args.options.lifetime));
  command.Option("--cost", "TIME", "How long it took to make: costly entries are evicted later",
                 Into(args.options.cost));
  command.Flag("--pin", "Never evict it", args.options.pinned);
  AddFieldOption(command, args.options.fields);
  return command;
}

Command GetCommand() {
  Command command{"get", "Fetch a file or a directory",
                  "PATH appears whole or not at all. A miss exits with 1."};
  GetArguments& args = command.Runs(Get);
  AddKeyParameters(command, args.key);
  command.Option("-o,--output", "PATH", "Where to write it; - is standard output", Into(args.path))
      .required = true;
  command.Flag("--or-shared", "Fall back to the shared entry if the rank has none",
               args.options.or_shared);
  command.Flag("--replace", "Replace a directory that is not empty, with all that is in it",
               args.options.replace_directory);
  AddFieldOption(command, args.options.fields);
  return command;
}

}  // namespace kerncache::cli
