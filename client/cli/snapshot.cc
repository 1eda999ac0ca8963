// kerncache snapshot save, kerncache snapshot restore
//
// The key must be the same as that of the Python package's kerncache.snapshot().
// tests/client/conformance holds both to it.

#include <gnu/libc-version.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "client/cli/settings.h"
#include "client/cli/subprocess.h"
#include "client/cpp/local_files.h"
#include "client/cpp/settings.h"
#include "common/sha256.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

namespace fs = std::filesystem;

struct SnapshotArguments {
  v1::Key key;  // With the tool's own config hash.
  fs::path directory;
  std::optional<uint32_t> rank;
  std::optional<uint32_t> device;
  PutOptions put;
  GetOptions get;
};

// Anything but a plain number counts as unset: some launchers write -1 outside a distributed job.
uint32_t LauncherNumber(const char* variable, uint32_t fallback) {
  const std::string text(absl::StripAsciiWhitespace(Variable(variable)));
  const bool is_number =
      !text.empty() && text.size() < 10 && std::ranges::all_of(text, absl::ascii_isdigit);
  return is_number ? std::stoul(text) : fallback;
}

// Returns the absolute path without links. Unlike weakly_canonical, it follows a link whose target
// does not exist, so that a directory has the same key before it is restored as when it was saved.
absl::StatusOr<fs::path> ResolveLinks(const fs::path& path, int links_left = 40) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  if (error || links_left == 0) return FileError("resolve", path, error ? error.value() : ELOOP);
  fs::path resolved = "/";
  for (const fs::path& part : absolute.relative_path()) {
    if (part.empty() || part == ".") continue;
    resolved = part == ".." ? resolved.parent_path() : resolved / part;
    if (const fs::path target = fs::read_symlink(resolved, error); !error) {
      KC_ASSIGN_OR_RETURN(resolved, ResolveLinks(resolved.parent_path() / target, links_left - 1));
    }
  }
  return resolved;
}

std::string VectorInstructionSets() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  std::string line;
  while (std::getline(cpuinfo, line)) {
    if (line.starts_with("flags") || line.starts_with("Features")) break;
  }
  std::set<std::string> flags = absl::StrSplit(line, absl::ByAnyChar(" \t"));
  std::erase_if(flags, [](const std::string& flag) {
    return !flag.starts_with("avx") && !flag.starts_with("amx") && !flag.starts_with("asimd") &&
           !flag.starts_with("sve");
  });
  return absl::StrJoin(flags, " ");
}

std::string GpuModels() {
  const absl::StatusOr<Outcome> smi =
      RunProgram({"nvidia-smi", "--query-gpu=name", "--format=csv,noheader"}, absl::Seconds(30));
  if (!smi.ok() || !smi->succeeded) return "";
  const std::set<std::string> models = absl::StrSplit(smi->output, '\n', absl::SkipEmpty());
  return absl::StrJoin(models, ",");
}

// A tool's cache directory holds absolute paths, device indices and machine code, which its own
// hash does not cover. Sets `fields` to what this key adds.
v1::Key SnapshotKey(const SnapshotArguments& args, const fs::path& root,
                    std::map<std::string, std::string>& fields) {
  fields = {
      {"config", args.key.config_hash()},
      {"cpu", VectorInstructionSets()},
      {"device", std::to_string(args.device.value_or(LauncherNumber("LOCAL_RANK", 0)))},
      {"gpu", GpuModels()},
      {"libc", gnu_get_libc_version()},
      {"root", root},
      {"world_size", std::to_string(LauncherNumber("WORLD_SIZE", 1))},
  };

  std::string lines;
  for (const auto& [name, value] : fields) lines += fmt::format("{}={}\n", name, value);
  v1::Key key = args.key;
  key.set_kind("snapshot");
  key.set_rank(args.rank.value_or(LauncherNumber("RANK", 0)));
  key.set_config_hash(Sha256Hex(lines));
  return key;
}

// What a link points to is outside the tool's cache, and need not be meant for other readers.
absl::Status CheckNoLinks(const fs::path& directory) {
  std::error_code error;
  for (fs::recursive_directory_iterator it(directory, error), end; !error && it != end;
       it.increment(error)) {
    if (std::error_code ignored; it->is_symlink(ignored)) {
      return absl::InvalidArgumentError(
          fmt::format("cannot store {}: it is a link", Quote(it->path().native())));
    }
  }
  return error ? FileError("list", directory, error.value()) : absl::OkStatus();
}

absl::Status Save(const SnapshotArguments& args, Context& context) {
  KC_RETURN_IF_ERROR(CheckNoLinks(args.directory));
  Progress progress;
  PutOptions options = args.put;
  options.on_progress = progress.ForTransfer("Saving");
  KC_ASSIGN_OR_RETURN(const fs::path root, ResolveLinks(args.directory));
  const v1::Key key = SnapshotKey(args, root, options.fields);
  KC_ASSIGN_OR_RETURN(const auto entry, context.client.PutPath(key, args.directory, options));
  if (context.json) PrintJson(entry);
  return absl::OkStatus();
}

absl::Status Restore(const SnapshotArguments& args, Context& context) {
  Progress progress;
  GetOptions options = args.get;
  options.on_progress = progress.ForTransfer("Restoring");
  KC_ASSIGN_OR_RETURN(const fs::path root, ResolveLinks(args.directory));
  const v1::Key key = SnapshotKey(args, root, options.fields);
  if (IsRefreshing()) return absl::NotFoundError("KERNCACHE_REFRESH=1, so nothing is restored");
  KC_ASSIGN_OR_RETURN(const auto entry, context.client.GetPath(key, root, options));
  if (!entry) return Miss(key);
  if (context.json) PrintJson(*entry);
  return absl::OkStatus();
}

void AddSharedParameters(Command& command, SnapshotArguments& args) {
  command.Argument("NAME", "What to call the snapshot", Into(*args.key.mutable_name()));
  command.Argument("DIR", "The tool's cache directory", Into(args.directory));
  command.Option("--config-hash", "HASH", "Names the tool's version and configuration",
                 Into(*args.key.mutable_config_hash()));
  command.Option("--rank", "N", "Default: $RANK, or 0",
                 [&args](const std::string& word) { return Into(args.rank.emplace())(word); });
  command.Option("--device", "N", "The GPU's index (default: $LOCAL_RANK, or 0)",
                 [&args](const std::string& word) { return Into(args.device.emplace())(word); });
  command.Option("--namespace", "NS", "Default: $KERNCACHE_NAMESPACE, or your own",
                 Into(*args.key.mutable_namespace_()));
}

Command SaveCommand() {
  Command command{"save", "Store a cache directory",
                  "Save it only once the tool has finished writing. Links are refused."};
  SnapshotArguments& args = command.Runs(Save);
  AddSharedParameters(command, args);
  command.Option("--lifetime", "TIME", "Drop it after, say, 7d", Into(args.put.lifetime));
  command.Option("--cost", "TIME", "How long it took to make", Into(args.put.cost));
  command.Flag("--pin", "Never evict it", args.put.pinned);
  return command;
}

Command RestoreCommand() {
  Command command{"restore", "Bring back a cache directory",
                  "DIR appears whole or not at all. A miss exits with 1, as does every restore\n"
                  "under KERNCACHE_REFRESH=1."};
  SnapshotArguments& args = command.Runs(Restore);
  AddSharedParameters(command, args);
  command.Flag("--replace", "Replace a directory that is not empty, with all that is in it",
               args.get.replace_directory);
  return command;
}

}  // namespace

Command SnapshotCommand() {
  return {.name = "snapshot",
          .summary = "Save or restore another tool's cache directory",
          .details =
              "A snapshot is restored only for the same path, rank, device index, world "
              "size, GPU model,\nCPU instruction sets and libc.",
          .subcommands = {SaveCommand(), RestoreCommand()}};
}

}  // namespace kerncache::cli
