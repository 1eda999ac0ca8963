// kerncache pin, kerncache unpin

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "fmt/core.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {
namespace {

struct PinArguments {
  std::optional<std::string> name;
  v1::Filter filter;
  bool pinned = false;
};

absl::Status PinLabel(const PinArguments& args, Context& context) {
  v1::PinMatchingRequest request;
  request.set_pinned(args.pinned);
  *request.mutable_filter() = args.filter;
  if (args.filter.namespace_().empty()) {
    request.mutable_filter()->set_namespace_(context.connection.options().default_namespace);
  }
  KC_ASSIGN_OR_RETURN(const auto total, context.connection.Call<v1::Total>(request, kScanTimeout));
  if (context.json) {
    PrintJson(total);
  } else {
    fmt::print("{} {}.\n", args.pinned ? "Pinned" : "Unpinned",
               FormatEntries(total.entries(), total.size()));
  }
  return absl::OkStatus();
}

absl::Status Pin(const PinArguments& args, Context& context) {
  if (args.name.has_value() != args.filter.label().empty()) {
    return absl::InvalidArgumentError("give either a NAME or --label");
  }
  if (!args.name) return PinLabel(args, context);
  v1::PinRequest request;
  request.set_pinned(args.pinned);
  KC_ASSIGN_OR_RETURN(*request.mutable_key(), FindByName(*args.name, args.filter, context.client));
  const absl::StatusOr<v1::Entry> entry = context.connection.Call<v1::Entry>(request);
  if (absl::IsNotFound(entry.status())) return Miss(request.key());
  if (entry.ok() && context.json) PrintJson(*entry);
  return entry.status();
}

Command WithPinAction(Command command, bool pinned) {
  PinArguments& args = command.Runs(Pin);
  args.pinned = pinned;
  const auto set_name = [&args](const std::string& word) {
    return Into(args.name.emplace())(word);
  };
  command.Argument("NAME", "The entry's name", set_name).required = false;
  AddKeyFilterOptions(command, args.filter);
  command.Option("--label", "NAME", "Instead, all that runs with this label made or used",
                 IntoLabel(*args.filter.mutable_label()));
  return command;
}

}  // namespace

Command PinCommand() {
  return WithPinAction({"pin", "Keep entries from being evicted",
                        "The name alone is enough where only one entry has it. A pinned entry "
                        "still counts against\nits namespace's quota."},
                       true);
}

Command UnpinCommand() { return WithPinAction({"unpin", "Let entries be evicted again"}, false); }

}  // namespace kerncache::cli
