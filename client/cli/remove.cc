// kerncache rm, kerncache gc

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "common/time.h"
#include "fmt/core.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {
namespace {

constexpr absl::Duration kDefaultGcAge = absl::Hours(30 * 24);

struct RemoveArguments {
  std::optional<std::string> name;
  v1::Filter filter;
  bool all = false;
  bool all_namespaces = false;
  bool include_pinned = false;
  bool dry_run = false;
};

void Report(const v1::Total& total, const RemoveArguments& args, const Context& context) {
  if (context.json) return PrintJson(total);
  fmt::print("{} {}.\n", args.dry_run ? "Would remove" : "Removed",
             FormatEntries(total.entries(), total.size()));
}

absl::StatusOr<std::vector<std::string>> ChosenNamespaces(const RemoveArguments& args,
                                                          Connection& connection) {
  const std::string& named = args.filter.namespace_();
  if (!args.all_namespaces) {
    return std::vector{named.empty() ? connection.options().default_namespace : named};
  }
  if (!named.empty()) {
    return absl::InvalidArgumentError("give either --namespace or --all-namespaces");
  }
  KC_ASSIGN_OR_RETURN(const auto stats, connection.Call<v1::Stats>(v1::GetStatsRequest()));
  std::vector<std::string> names;
  for (const v1::Stats::Usage& usage : stats.usage()) names.push_back(usage.namespace_());
  return names;
}

absl::Status RemoveMatching(const RemoveArguments& args, Context& context) {
  v1::PurgeRequest request;
  *request.mutable_filter() = args.filter;
  request.set_dry_run(args.dry_run);
  request.set_include_pinned(args.include_pinned);

  KC_ASSIGN_OR_RETURN(const auto namespaces, ChosenNamespaces(args, context.connection));
  v1::Total total;
  for (const std::string& name : namespaces) {
    Progress progress;
    progress.Show(
        fmt::format("Searching, {} so far", FormatEntries(total.entries(), total.size())));
    request.mutable_filter()->set_namespace_(name);
    const auto part = context.connection.Call<v1::Total>(request, kScanPatience);
    if (args.all_namespaces && absl::IsPermissionDenied(part.status())) continue;
    KC_RETURN_IF_ERROR(part.status());
    total.set_entries(total.entries() + part->entries());
    total.set_size(total.size() + part->size());
    total.set_stored_size(total.stored_size() + part->stored_size());
  }
  Report(total, args, context);
  return absl::OkStatus();
}

absl::Status RemoveOne(const RemoveArguments& args, Context& context) {
  if (args.all || args.all_namespaces || !args.filter.name_prefix().empty() ||
      args.filter.has_unused_for()) {
    return absl::InvalidArgumentError(
        "--all, --all-namespaces, --prefix and --unused-for cannot go with a NAME");
  }
  const v1::Key key = KeyFrom(args.filter, *args.name);
  KC_ASSIGN_OR_RETURN(const std::optional<v1::Entry> entry, context.client.Describe(key));
  if (!entry) return Miss(key);
  if (!args.dry_run) {
    KC_ASSIGN_OR_RETURN(const bool removed, context.client.Delete(key));
    if (!removed) return Miss(key);
  }
  v1::Total total;
  total.set_entries(1);
  total.set_size(entry->size());
  total.set_stored_size(entry->stored_size());
  Report(total, args, context);
  return absl::OkStatus();
}

absl::Status Rm(const RemoveArguments& args, Context& context) {
  if (args.name) return RemoveOne(args, context);
  // Otherwise a script's empty variable would turn `rm $name --kind blob` into a purge.
  if (!args.all) {
    return absl::InvalidArgumentError("give a NAME, or --all for every entry that matches");
  }
  return RemoveMatching(args, context);
}

absl::Status Gc(const RemoveArguments& args, Context& context) {
  RemoveArguments stale = args;
  if (!stale.filter.has_unused_for()) *stale.filter.mutable_unused_for() = ToProto(kDefaultGcAge);
  return RemoveMatching(stale, context);
}

void AddSharedOptions(Command& command, RemoveArguments& args) {
  AddFilterOptions(command, args.filter);
  command.Flag("--all-namespaces", "Cover every namespace that you may write, not only your own",
               args.all_namespaces);
  command.Flag("-n,--dry-run", "Only say how much would be removed", args.dry_run);
}

}  // namespace

Command RmCommand() {
  Command command{"rm", "Remove one entry, or all that match", R"(Examples:
  kerncache rm weights --rank 3
  kerncache rm --all --config-hash 9f2c --dry-run

With a NAME, the options complete the key as they do for `put`, and a miss exits with 1.)"};
  RemoveArguments& args = command.Runs(Rm);
  const auto set_name = [&args](const std::string& word) {
    return Into(args.name.emplace())(word);
  };
  command.Argument("NAME", "The entry's name", set_name).required = false;
  command.Flag("--all", "Remove every entry that matches the options", args.all);
  command.Flag("--include-pinned", "With --all, remove pinned entries too", args.include_pinned);
  AddSharedOptions(command, args);
  return command;
}

Command GcCommand() {
  Command command{"gc", "Remove entries that have not been used for a while",
                  "--unused-for defaults to 30d. Pinned entries stay. The daemon keeps to its "
                  "budget without this command."};
  AddSharedOptions(command, command.Runs(Gc));
  return command;
}

}  // namespace kerncache::cli
