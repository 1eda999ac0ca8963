// kerncache show

#include <algorithm>
#include <span>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cli/commands.h"
#include "client/cli/gemm_output.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "client/cpp/settings.h"
#include "common/files.h"
#include "common/time.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

struct ShowArguments {
  v1::Filter filter;
  std::string name;
  bool all = false;
};

// Shows the first rows of a table and says how many follow, unless all are wanted.
void PrintRows(std::vector<std::string> headings, const std::vector<std::vector<std::string>>& rows,
               bool all) {
  constexpr size_t kRowsInSummary = 10;
  constexpr size_t kCellInSummary = 100;
  const size_t shown = all ? rows.size() : std::min(rows.size(), kRowsInSummary);
  Table table(std::move(headings));
  for (std::vector<std::string> row : std::span(rows).first(shown)) {
    for (std::string& cell : row) {
      if (!all && cell.size() > kCellInSummary) cell = FitText(cell, kCellInSummary) + "…";
    }
    table.Add(std::move(row));
  }
  if (!table.empty()) fmt::print("\n{}", table.Render());
  if (shown < rows.size())
    fmt::print("and {} more: see --all\n", FormatNumber(rows.size() - shown));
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
  if (!entry.labels().empty()) table.Add({"Labels", absl::StrJoin(entry.labels(), ", ")});
  if (entry.pinned()) table.Add({"Pinned", "yes"});
  table.Print();
}

void PrintFiles(const FileList& files, bool all) {
  std::vector<std::vector<std::string>> rows;
  for (const v1::File& file : files) {
    rows.push_back(
        {FormatSize(file.size()), file.path() + (file.type() == v1::File::DIRECTORY ? "/" : "")});
  }
  PrintRows({">SIZE", "FILE"}, rows, all);
}

void PrintFields(const v1::Entry& entry, bool all) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& field : entry.fields()) rows.push_back({field.first, field.second});
  // A graph has hundreds of settings, named like "inductor.max_autotune", which tell the least.
  std::ranges::sort(rows, {}, [](const std::vector<std::string>& row) {
    return std::pair(row.front().find('.') != std::string::npos, row.front());
  });
  PrintRows({"FIELD", "VALUE"}, rows, all);
}

// Only a listing has an entry's labels.
absl::Status AddLabels(const Client& client, v1::Entry& entry) {
  v1::Filter filter;
  filter.set_namespace_(entry.key().namespace_());
  filter.set_kind(entry.key().kind());
  filter.set_name_prefix(entry.key().name());
  filter.set_config_hash(entry.key().config_hash());
  entry.key().has_rank() ? filter.set_rank(entry.key().rank()) : filter.set_shared(true);
  return client.List(filter, [&](const v1::Entry& listed) {
    if (listed.key().name() == entry.key().name()) *entry.mutable_labels() = listed.labels();
    return absl::OkStatus();
  });
}

absl::Status Show(const ShowArguments& args, Context& context) {
  KC_ASSIGN_OR_RETURN(const v1::Key key, FindByName(args.name, args.filter, context.client));
  KC_ASSIGN_OR_RETURN(std::optional<v1::Entry> entry, context.client.Describe(key));
  if (!entry) return Miss(key);
  KC_RETURN_IF_ERROR(AddLabels(context.client, *entry));
  if (context.json) {
    PrintJson(*entry);
    return absl::OkStatus();
  }
  PrintSummary(*entry);
  if (!IsPlainBytes(entry->files())) PrintFiles(entry->files(), args.all);
  PrintFields(*entry, args.all);
  return PrintIfGemm(*entry, context.client);
}

}  // namespace

Command ShowCommand() {
  Command command{"show", "Describe one entry",
                  "The name alone is enough where only one entry has it. A miss exits with 1."};
  ShowArguments& args = command.Runs(Show);
  command.Argument("NAME", "The entry's name", Into(args.name));
  AddKeyFilterOptions(command, args.filter);
  command.Flag("--all", "Show every file and field, and not only the first", args.all);
  return command;
}

}  // namespace kerncache::cli
