// kerncache ls, kerncache du

#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "common/text.h"
#include "common/units.h"
#include "fmt/core.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {
namespace {

struct LsArguments {
  v1::Filter filter;
  bool wide = false;
};

absl::Status ListAsJson(const v1::Filter& filter, const Client& client) {
  constexpr std::string_view kOpening = R"({"entries":[)";
  bool opened = false;
  KC_RETURN_IF_ERROR(client.List(filter, [&](const v1::Entry& entry) {
    fmt::print("{}\n{}", std::exchange(opened, true) ? "," : kOpening, ToJson(entry));
    return absl::OkStatus();
  }));
  fmt::print("{}]}}\n", opened ? "" : kOpening);
  return absl::OkStatus();
}

absl::Status Ls(const LsArguments& args, Context& context) {
  if (context.json) return ListAsJson(args.filter, context.client);

  const bool shorten = !args.wide && isatty(STDOUT_FILENO) != 0;
  Table table({"NAMESPACE", "KIND", "CONFIG", ">RANK", ">SIZE", ">HITS", ">USED", "PIN", "NAME"});
  Progress progress;
  uint64_t count = 0;
  KC_RETURN_IF_ERROR(context.client.List(args.filter, [&](const v1::Entry& entry) {
    const v1::Key& key = entry.key();
    std::string config = key.config_hash().empty() ? "-" : key.config_hash();
    if (shorten && config.size() > 13) config = fmt::format("{:.12}…", config);
    table.Add({key.namespace_(), key.kind(), config, FormatRank(key), FormatSize(entry.size()),
               FormatNumber(entry.hits()), FormatAge(entry.use_time()),
               entry.pinned() ? "yes" : "-", key.name()});
    if (++count % 1000 == 0) progress.Show(fmt::format("Listed {} entries", FormatNumber(count)));
    return absl::OkStatus();
  }));
  progress.Clear();
  if (table.empty()) {
    fmt::print(stderr, "No entries.\n");
  } else {
    table.Print();
  }
  return absl::OkStatus();
}

struct Dimension {
  std::string_view word;
  std::string_view heading;
  v1::SummarizeRequest::Dimension value;
};

constexpr Dimension kDimensions[] = {
    {"namespace", "NAMESPACE", v1::SummarizeRequest::NAMESPACE},
    {"config-hash", "CONFIG", v1::SummarizeRequest::CONFIG_HASH},
    {"rank", "RANK", v1::SummarizeRequest::RANK},
    {"kind", "KIND", v1::SummarizeRequest::KIND},
    {"age", "LAST USE", v1::SummarizeRequest::AGE},
    {"label", "LABEL", v1::SummarizeRequest::LABEL},
    {"torch", "TORCH", v1::SummarizeRequest::TORCH},
    {"gpu", "GPU", v1::SummarizeRequest::GPU},
};

absl::StatusOr<std::vector<Dimension>> ParseDimensions(const std::string& list) {
  std::vector<Dimension> dimensions;
  for (const absl::string_view word : absl::StrSplit(list, ',')) {
    const Dimension* found = std::ranges::find(kDimensions, StdView(word), &Dimension::word);
    if (found == std::end(kDimensions)) {
      return absl::InvalidArgumentError(fmt::format(
          "--by: {} is not one of namespace, config-hash, rank, kind, age, label, torch, gpu",
          Quote(StdView(word))));
    }
    dimensions.push_back(*found);
  }
  return dimensions;
}

struct DuArguments {
  v1::Filter filter;
  std::string by = "namespace,kind";
};

absl::Status Du(const DuArguments& args, Context& context) {
  KC_ASSIGN_OR_RETURN(std::vector<Dimension> dimensions, ParseDimensions(args.by));
  const auto has = [&](std::string_view word) {
    return std::ranges::count(dimensions, word, &Dimension::word) > 0;
  };
  // A config hash is shown with what it stands for. A script gets just what it has asked for.
  for (const std::string_view word : {"torch", "gpu"}) {
    if (has("config-hash") && !has(word) && !context.json) {
      dimensions.push_back(*std::ranges::find(kDimensions, word, &Dimension::word));
    }
  }
  v1::SummarizeRequest request;
  *request.mutable_filter() = args.filter;
  std::vector<std::string> headings = {">SIZE", ">COMPRESSED", ">SHARE", ">ENTRIES"};
  for (const Dimension& dimension : dimensions) {
    request.add_group_by(dimension.value);
    headings.emplace_back(dimension.heading);
  }
  Progress progress;
  progress.Show("Going through this node's entries");
  KC_ASSIGN_OR_RETURN(const auto summary,
                      context.connection.Call<v1::SummarizeResponse>(request, kScanTimeout));
  progress.Clear();
  if (context.json) {
    PrintJson(summary);
    return absl::OkStatus();
  }

  Table table(std::move(headings));
  const auto add = [&](const v1::Total& total, const auto& labels) {
    std::vector<std::string> row = {
        FormatSize(total.size()), FormatSize(total.stored_size()),
        FormatPercent(total.stored_size(), summary.total().stored_size()),
        FormatNumber(total.entries())};
    for (const std::string& label : labels) row.push_back(label.empty() ? "-" : label);
    table.Add(std::move(row));
  };
  for (const auto& group : summary.groups()) add(group.total(), group.labels());
  add(summary.total(), std::vector<std::string>{"(total)"});
  table.Print();
  return absl::OkStatus();
}

}  // namespace

Command LsCommand() {
  Command command{"ls", "List entries", "Covers every namespace that you may read."};
  LsArguments& args = command.Runs(Ls);
  AddFilterOptions(command, args.filter);
  command.Flag("--wide", "Show config hashes in full on a terminal too", args.wide);
  return command;
}

Command DuCommand() {
  Command command{"du", "Add up entries by group",
                  "COMPRESSED counts bytes that entries share once for each of them; `stats` has "
                  "the real disk use.\nAn entry counts for each of its labels."};
  DuArguments& args = command.Runs(Du);
  command.Option(
      "--by", "LIST",
      "Any of namespace,config-hash,rank,kind,age,label,torch,gpu (default: namespace,kind)",
      Into(args.by));
  AddFilterOptions(command, args.filter);
  return command;
}

}  // namespace kerncache::cli
