// kerncache snapshot save, kerncache snapshot restore
//
// The key must stay the same as that of the Python package's kerncache.snapshot().

#include <gnu/libc-version.h>

#include <algorithm>
#include <cstdlib>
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

absl::StatusOr<uint32_t> NumberFrom(std::optional<uint32_t> option, const char* variable,
                                    uint32_t fallback) {
  const char* text = std::getenv(variable);
  if (option || text == nullptr || *text == '\0') return option.value_or(fallback);
  uint32_t number = 0;
  KC_RETURN_IF_ERROR(WithContext(Into(number)(text), variable));
  return number;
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
absl::StatusOr<v1::Key> SnapshotKey(const SnapshotArguments& args,
                                    std::map<std::string, std::string>& fields) {
  std::error_code error;
  fs::path root = fs::absolute(args.directory, error);
  if (!error) root = fs::weakly_canonical(root, error);
  if (error) return FileError("resolve", args.directory, error.value());
  KC_ASSIGN_OR_RETURN(const uint32_t rank, NumberFrom(args.rank, "RANK", 0));
  KC_ASSIGN_OR_RETURN(const uint32_t device, NumberFrom(args.device, "LOCAL_RANK", 0));
  KC_ASSIGN_OR_RETURN(const uint32_t world_size, NumberFrom(std::nullopt, "WORLD_SIZE", 1));
  fields = {
      {"config", args.key.config_hash()},
      {"cpu", VectorInstructionSets()},
      {"device", std::to_string(device)},
      {"gpu", GpuModels()},
      {"libc", gnu_get_libc_version()},
      {"root", root.has_filename() ? root : root.parent_path()},
      {"world_size", std::to_string(world_size)},
  };

  std::string lines;
  for (const auto& [name, value] : fields) lines += fmt::format("{}={}\n", name, value);
  v1::Key key = args.key;
  key.set_kind("snapshot");
  key.set_rank(rank);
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
  KC_ASSIGN_OR_RETURN(const v1::Key key, SnapshotKey(args, options.fields));
  KC_ASSIGN_OR_RETURN(const auto entry, context.client.PutPath(key, args.directory, options));
  if (context.json) PrintJson(entry);
  return absl::OkStatus();
}

absl::Status Restore(const SnapshotArguments& args, Context& context) {
  Progress progress;
  GetOptions options = args.get;
  options.on_progress = progress.ForTransfer("Restoring");
  KC_ASSIGN_OR_RETURN(const v1::Key key, SnapshotKey(args, options.fields));
  if (IsRefreshing()) return absl::NotFoundError("KERNCACHE_REFRESH=1, so nothing is restored");
  KC_ASSIGN_OR_RETURN(const auto entry, context.client.GetPath(key, args.directory, options));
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
