// kerncache rm, kerncache gc

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "client/cpp/requests.h"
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
  bool remote = false;
  bool dry_run = false;
};

// Where entries are removed from: this node, or the bucket.
struct Place {
  absl::StatusOr<std::vector<std::string>> (*list_namespaces)(Connection&);
  // Removes from one namespace, and returns how much that was.
  absl::StatusOr<v1::Total> (*purge)(const v1::Filter&, const RemoveArguments&, Connection&);
};

template <typename Request>
Request MakeRequest(const v1::Filter& filter, const RemoveArguments& args) {
  Request request;
  *request.mutable_filter() = filter;
  request.set_dry_run(args.dry_run);
  request.set_include_pinned(args.include_pinned);
  return request;
}

absl::StatusOr<v1::Total> PurgeNode(const v1::Filter& filter, const RemoveArguments& args,
                                    Connection& connection) {
  Progress progress;
  progress.Show("Going through this node's entries");
  return connection.Call<v1::Total>(MakeRequest<v1::PurgeRequest>(filter, args), kScanTimeout);
}

absl::StatusOr<v1::Total> PurgeBucket(const v1::Filter& filter, const RemoveArguments& args,
                                      Connection& connection) {
  Progress progress;
  v1::Total total;
  const auto on_report = [&](const v1::Total& report) {
    total = report;
    progress.Show("Going through the bucket: " + FormatEntries(total.entries(), total.size()));
    return absl::OkStatus();
  };
  KC_RETURN_IF_ERROR(connection.Stream<v1::Total>(MakeRequest<v1::PurgeRemoteRequest>(filter, args),
                                                  on_report, kScanTimeout));
  return total;
}

absl::StatusOr<std::vector<std::string>> NodeNamespaces(Connection& connection) {
  KC_ASSIGN_OR_RETURN(const auto stats, connection.Call<v1::Stats>(v1::GetStatsRequest()));
  std::vector<std::string> names;
  for (const v1::Stats::Usage& usage : stats.usage()) names.push_back(usage.namespace_());
  return names;
}

absl::StatusOr<std::vector<std::string>> BucketNamespaces(Connection& connection) {
  KC_ASSIGN_OR_RETURN(const auto daemon, connection.Call<v1::DaemonStatus>(v1::GetStatusRequest()));
  if (daemon.remote().empty()) {
    return absl::FailedPreconditionError("the daemon runs without --remote");
  }
  return std::vector(daemon.remote_namespaces().begin(), daemon.remote_namespaces().end());
}

constexpr Place kNode{NodeNamespaces, PurgeNode};
constexpr Place kBucket{BucketNamespaces, PurgeBucket};

absl::StatusOr<std::vector<std::string>> ChosenNamespaces(const Place& place,
                                                          const RemoveArguments& args,
                                                          Connection& connection) {
  const std::string& named = args.filter.namespace_();
  if (!args.all_namespaces) {
    return std::vector{named.empty() ? connection.options().default_namespace : named};
  }
  if (!named.empty()) {
    return absl::InvalidArgumentError("--all-namespaces cannot go with --namespace");
  }
  return place.list_namespaces(connection);
}

absl::Status Report(const v1::Total& total, const RemoveArguments& args, const Context& context) {
  if (context.json) {
    PrintJson(total);
  } else {
    fmt::print("{} {}.\n", args.dry_run ? "Would remove" : "Removed",
               FormatEntries(total.entries(), total.size()));
  }
  return absl::OkStatus();
}

absl::Status RemoveMatching(std::initializer_list<Place> places, const RemoveArguments& args,
                            Context& context) {
  v1::Filter filter = args.filter;
  v1::Total total;
  for (const Place& place : places) {
    KC_ASSIGN_OR_RETURN(const auto namespaces, ChosenNamespaces(place, args, context.connection));
    for (const std::string& name : namespaces) {
      filter.set_namespace_(name);
      const absl::StatusOr<v1::Total> part = place.purge(filter, args, context.connection);
      if (args.all_namespaces && absl::IsPermissionDenied(part.status())) continue;
      KC_RETURN_IF_ERROR(part.status());
      total.set_entries(total.entries() + part->entries());
      total.set_size(total.size() + part->size());
      total.set_stored_size(total.stored_size() + part->stored_size());
    }
  }
  return Report(total, args, context);
}

// Looks in one namespace only, so that an admin's typo cannot remove another user's entry.
absl::StatusOr<v1::Key> KeyToRemove(const RemoveArguments& args, Context& context) {
  KC_ASSIGN_OR_RETURN(const v1::Key exact,
                      QualifyKey(KeyFrom(args.filter, *args.name), context.connection.options()));
  v1::Filter filter = args.filter;
  filter.set_namespace_(exact.namespace_());
  if (filter.namespace_().empty()) {
    KC_ASSIGN_OR_RETURN(const auto daemon,
                        context.connection.Call<v1::DaemonStatus>(v1::GetStatusRequest()));
    filter.set_namespace_(daemon.home_namespace());
  }
  const absl::StatusOr<v1::Key> found = FindByName(*args.name, filter, context.client);
  // The bucket may have what this node lacks.
  if (absl::IsNotFound(found.status())) return exact;
  // A script that removes a shared entry twice must not lose a rank's copy the second time.
  const bool is_ranks_copy = found.ok() && found->has_rank() && !exact.has_rank() &&
                             found->config_hash() == exact.config_hash() &&
                             found->kind() == (exact.kind().empty() ? "blob" : exact.kind());
  if (!is_ranks_copy) return found;
  if (args.remote) return exact;
  return absl::NotFoundError(fmt::format("{}; for that of rank {}, add --rank {}",
                                         Message(Miss(exact)), found->rank(), found->rank()));
}

absl::Status RemoveOne(const RemoveArguments& args, Context& context) {
  if (args.all || args.all_namespaces || !args.filter.name_prefix().empty() ||
      args.filter.has_unused_for() || !args.filter.label().empty()) {
    return absl::InvalidArgumentError(
        "--all, --all-namespaces, --label, --prefix and --unused-for cannot go with a NAME");
  }
  if (args.remote && args.dry_run) {
    return absl::InvalidArgumentError("--dry-run cannot look up one NAME in the bucket");
  }
  v1::DeleteRequest request;
  request.set_remote(args.remote);
  KC_ASSIGN_OR_RETURN(*request.mutable_key(), KeyToRemove(args, context));
  KC_ASSIGN_OR_RETURN(const auto entry, context.client.Describe(request.key()));
  if (!entry && !args.remote) return Miss(request.key());
  if (!args.dry_run) {
    const auto removed = context.connection.Call<v1::DeleteResponse>(request, kScanTimeout);
    if (absl::IsNotFound(removed.status())) return Miss(request.key());
    KC_RETURN_IF_ERROR(removed.status());
  }
  v1::Total total;
  total.set_entries(1);
  total.set_size(entry ? entry->size() : 0);
  total.set_stored_size(entry ? entry->stored_size() : 0);
  return Report(total, args, context);
}

absl::Status Rm(const RemoveArguments& args, Context& context) {
  if (args.name) return RemoveOne(args, context);
  // Otherwise a script's empty variable would turn `rm $name --kind blob` into a purge.
  if (!args.all && args.filter.label().empty()) {
    return absl::InvalidArgumentError(
        "give a NAME, --label, or --all for every entry that matches");
  }
  // The bucket comes first, or a worker could fetch back what was just removed here.
  return args.remote ? RemoveMatching({kBucket, kNode}, args, context)
                     : RemoveMatching({kNode}, args, context);
}

absl::Status Gc(const RemoveArguments& args, Context& context) {
  RemoveArguments stale = args;
  if (!stale.filter.has_unused_for()) *stale.filter.mutable_unused_for() = ToProto(kDefaultGcAge);
  return RemoveMatching({args.remote ? kBucket : kNode}, stale, context);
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
  kerncache rm --label llama-sft
  kerncache rm --all --config-hash 9f2c --dry-run

The name alone is enough where only one entry in the namespace has it. A miss exits with 1.
--label spares the entries that another label uses.)"};
  RemoveArguments& args = command.Runs(Rm);
  const auto set_name = [&args](const std::string& word) {
    return Into(args.name.emplace())(word);
  };
  command.Argument("NAME", "The entry's name", set_name).required = false;
  command.Flag("--all", "Remove every entry that matches the options", args.all);
  command.Flag("--include-pinned", "With --all or --label, remove pinned entries too",
               args.include_pinned);
  command.Flag("--remote", "Remove the bucket's copies too", args.remote);
  AddSharedOptions(command, args);
  return command;
}

Command GcCommand() {
  Command command{"gc", "Remove entries that have not been used for a while",
                  "--unused-for defaults to 30d. Pinned entries stay. The daemon keeps to its "
                  "budget without this command."};
  RemoveArguments& args = command.Runs(Gc);
  command.Flag("--remote", "Clean the bucket instead, by the time of upload", args.remote);
  AddSharedOptions(command, args);
  return command;
}

}  // namespace kerncache::cli
