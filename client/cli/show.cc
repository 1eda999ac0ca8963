// kerncache show

#include <map>

#include "absl/time/clock.h"
#include "client/cli/commands.h"
#include "client/cli/gemm_output.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "common/files.h"
#include "common/time.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

struct ShowArguments {
  v1::Filter filter;
  std::string name;
};

// Returns the key of the one entry that has the name and matches the filter. Among several, it is
// the one that `get` would fetch with the same options.
absl::StatusOr<v1::Key> Resolve(const ShowArguments& args, const Client& client) {
  const v1::Key exact = KeyFrom(args.filter, args.name);
  KC_ASSIGN_OR_RETURN(const std::optional<v1::Entry> entry, client.Describe(exact));
  if (entry) return entry->key();

  v1::Filter filter = args.filter;
  filter.set_name_prefix(args.name);
  std::vector<v1::Key> keys;
  KC_RETURN_IF_ERROR(client.List(filter, [&](const v1::Entry& listed) {
    if (listed.key().name() == args.name) keys.push_back(listed.key());
    return absl::OkStatus();
  }));
  if (keys.empty()) return Miss(exact);
  if (keys.size() == 1) return keys.front();

  constexpr size_t kShown = 16;
  std::string message = fmt::format("{} entries have that name; choose with options:", keys.size());
  for (size_t i = 0; i < std::min(keys.size(), kShown); ++i) message += "\n  " + FormatKey(keys[i]);
  return absl::InvalidArgumentError(message);
}

void PrintSummary(const v1::Entry& entry) {
  const v1::Key& key = entry.key();
  Table table({"", ""});
  table.Add({"Name", key.name()});
  table.Add({"Kind", key.kind()});
  table.Add({"Namespace", key.namespace_()});
  table.Add({"Config hash", key.config_hash().empty() ? "-" : key.config_hash()});
  table.Add({"Rank", FormatRank(key)});
  table.Add({"Size", fmt::format("{}, {} compressed", FormatSize(entry.size()),
                                 FormatSize(entry.stored_size()))});
  table.Add({"Written", fmt::format("{} by {}", FormatAge(entry.create_time()), entry.writer())});
  table.Add({"Used", fmt::format("{}, {}", FormatAge(entry.use_time()),
                                 FormatCount(entry.hits(), "hit", "hits"))});
  if (const absl::Duration cost = FromProto(entry.cost()); cost > absl::ZeroDuration()) {
    table.Add({"Cost", kerncache::FormatDuration(cost)});
  }
  if (entry.has_expire_time()) {
    table.Add({"Expires",
               "in " + kerncache::FormatDuration(FromProto(entry.expire_time()) - absl::Now())});
  }
  if (entry.pinned()) table.Add({"Pinned", "yes"});
  table.Print();
}

void PrintFiles(const FileList& files) {
  Table table({">SIZE", "FILE"});
  for (const v1::File& file : files) {
    table.Add(
        {FormatSize(file.size()), file.path() + (file.type() == v1::File::DIRECTORY ? "/" : "")});
  }
  if (!table.empty()) fmt::print("\n{}", table.Render());
}

void PrintFields(const v1::Entry& entry) {
  const std::map<std::string, std::string> sorted(entry.fields().begin(), entry.fields().end());
  Table table({"FIELD", "VALUE"});
  for (const auto& [name, value] : sorted) table.Add({name, value});
  if (!table.empty()) fmt::print("\n{}", table.Render());
}

absl::Status Show(const ShowArguments& args, Context& context) {
  KC_ASSIGN_OR_RETURN(const v1::Key key, Resolve(args, context.client));
  KC_ASSIGN_OR_RETURN(const std::optional<v1::Entry> entry, context.client.Describe(key));
  if (!entry) return Miss(key);
  if (context.json) {
    PrintJson(*entry);
    return absl::OkStatus();
  }
  PrintSummary(*entry);
  if (!IsPlainBytes(entry->files())) PrintFiles(entry->files());
  PrintFields(*entry);
  return PrintIfGemm(*entry, context.client);
}

}  // namespace

Command ShowCommand() {
  Command command{"show", "Describe one entry",
                  "The name alone is enough where only one entry has it. A miss exits with 1."};
  ShowArguments& args = command.Runs(Show);
  command.Argument("NAME", "The entry's name", Into(args.name));
  AddKeyFilterOptions(command, args.filter);
  return command;
}

}  // namespace kerncache::cli
