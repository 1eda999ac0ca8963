// kerncache export, kerncache import

#include "client/cli/export.h"

#include "absl/time/clock.h"
#include "client/cli/archive.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "common/text.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/core.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {
namespace {

// Adds up entries, and shows the sum as progress and at the end.
class TransferTotals {
 public:
  explicit TransferTotals(std::string verb) : verb_(std::move(verb)) {}

  void Add(const v1::Entry& entry) {
    total_.set_entries(total_.entries() + 1);
    total_.set_size(total_.size() + entry.size());
    total_.set_stored_size(total_.stored_size() + entry.stored_size());
    progress_.Show(Sentence());
  }

  // Shows how far a large entry has got.
  ProgressCallback ForEntry() {
    return [this](uint64_t done, uint64_t total) {
      if (done == total) return;
      progress_.Show(
          fmt::format("{}, and {} of {}", Sentence(), FormatSize(done), FormatSize(total)));
    };
  }

  void Print(const Context& context) {
    progress_.Clear();
    fmt::print("{}\n", context.json ? ToJson(total_) : Sentence() + ".");
  }

  bool empty() const { return total_.entries() == 0; }

  std::string Sentence() const {
    return verb_ + " " + FormatEntries(total_.entries(), total_.size());
  }

 private:
  const std::string verb_;
  v1::Total total_;
  Progress progress_;
};

struct ExportArguments {
  std::filesystem::path path;
  v1::Filter filter;
};

// Moving entries is no part of a run, and must not give them its label.
Client ClientOutsideRun(ClientOptions options) {
  options.label.clear();
  return Client(std::move(options));
}

absl::Status ExportEntry(const v1::Entry& listed, const Client& client, ArchiveWriter& archive,
                         TransferTotals& totals) {
  const v1::Key& key = listed.key();
  bool begun = false;
  const auto begin = [&](v1::Entry entry) {
    begun = true;
    *entry.mutable_labels() = listed.labels();
    return archive.AddEntry(entry);
  };
  const auto append = [&](std::string_view bytes) { return archive.Append(bytes); };
  KC_ASSIGN_OR_RETURN(
      const std::optional<v1::Entry> entry,
      client.GetStream(key, begin, append, {.peek = true, .on_progress = totals.ForEntry()}));
  if (entry) {
    totals.Add(*entry);
  } else if (begun) {
    return absl::AbortedError(FormatKey(key) + " was found damaged and dropped: export again");
  }
  return absl::OkStatus();
}

absl::Status Export(const ExportArguments& args, Context& context) {
  const Client client = ClientOutsideRun(context.connection.options());
  KC_ASSIGN_OR_RETURN(const auto archive, ArchiveWriter::Create(args.path));
  TransferTotals totals("Exported");
  KC_RETURN_IF_ERROR(client.List(args.filter, [&](const v1::Entry& entry) {
    // Nobody could import the daemon's own entries.
    if (entry.key().namespace_().starts_with('@')) return absl::OkStatus();
    return ExportEntry(entry, client, *archive, totals);
  }));
  // An image would otherwise be built, from a misspelled label, with nothing in it.
  if (totals.empty() && !args.filter.label().empty()) {
    return absl::NotFoundError("no entry that matches has the label " + Quote(args.filter.label()));
  }
  KC_RETURN_IF_ERROR(archive->Finish());
  totals.Print(context);
  return absl::OkStatus();
}

struct ImportArguments {
  std::filesystem::path path;
  // Unset for those that the entries came from, and empty for the caller's.
  std::optional<std::string> target_namespace;
  bool dry_run = false;
};

absl::Status ImportEntry(const v1::Entry& entry, ByteSource bytes, const ImportArguments& args,
                         const Client& client, TransferTotals& totals) {
  PutOptions options{.cost = FromProto(entry.cost()),
                     .pinned = entry.pinned(),
                     .fields = {entry.fields().begin(), entry.fields().end()},
                     .on_progress = totals.ForEntry(),
                     .labels = {entry.labels().begin(), entry.labels().end()}};
  if (entry.has_expire_time()) options.lifetime = FromProto(entry.expire_time()) - absl::Now();
  if (options.lifetime <= absl::ZeroDuration()) return absl::OkStatus();

  v1::Key key = entry.key();
  if (args.target_namespace) key.set_namespace_(*args.target_namespace);
  if (!args.dry_run) {
    const std::vector<v1::File> files(entry.files().begin(), entry.files().end());
    const absl::Status status = client.PutStream(key, files, bytes, options).status();
    if (!status.ok()) {
      return WithContext(status,
                         fmt::format("{}, then stopped at {}", totals.Sentence(), FormatKey(key)));
    }
  }
  totals.Add(entry);
  return absl::OkStatus();
}

absl::Status ImportArchive(const ImportArguments& args, const ClientOptions& options,
                           TransferTotals& imported) {
  const Client client = ClientOutsideRun(options);
  TransferTotals checked("Checked");
  const auto check = [&](const v1::Entry& entry, ByteSource) {
    checked.Add(entry);
    return absl::OkStatus();
  };
  const auto use = [&](const v1::Entry& entry, ByteSource bytes) {
    return ImportEntry(entry, bytes, args, client, imported);
  };
  return ReadArchive(args.path, check, use);
}

absl::Status Import(const ImportArguments& args, Context& context) {
  TransferTotals imported(args.dry_run ? "Would import" : "Imported");
  KC_RETURN_IF_ERROR(ImportArchive(args, context.connection.options(), imported));
  imported.Print(context);
  return absl::OkStatus();
}

}  // namespace

absl::Status ImportAsOwn(const std::filesystem::path& path, const ClientOptions& options) {
  TransferTotals imported("Imported");
  return ImportArchive({.path = path, .target_namespace = ""}, options, imported);
}

Command ExportCommand() {
  Command command{"export", "Write entries to an archive",
                  "Covers every namespace that you may read, apart from the daemon's own GEMMs."};
  ExportArguments& args = command.Runs(Export);
  command.Argument("FILE", "The archive to write, such as cache.tar.zst", Into(args.path));
  AddFilterOptions(command, args.filter);
  return command;
}

Command ImportCommand() {
  Command command{"import", "Store the entries of an archive",
                  "A damaged archive imports nothing. Values are code that workers will run: "
                  "import only what you trust."};
  ImportArguments& args = command.Runs(Import);
  command.Argument("FILE", "The archive", Into(args.path));
  command.Option("--namespace", "NS", "Store them here, not in the namespaces that they came from",
                 [&args](const std::string& word) {
                   return word.empty() ? absl::OkStatus()
                                       : Into(args.target_namespace.emplace())(word);
                 });
  command.Flag("-n,--dry-run", "Only check the archive, which needs no daemon", args.dry_run);
  return command;
}

}  // namespace kerncache::cli
