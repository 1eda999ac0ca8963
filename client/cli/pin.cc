// kerncache pin, kerncache unpin

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "client/cpp/requests.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {
namespace {

absl::Status Pin(const v1::PinRequest& args, Context& context) {
  v1::PinRequest request = args;
  KC_ASSIGN_OR_RETURN(*request.mutable_key(), QualifyKey(args.key(), context.connection.options()));
  const absl::StatusOr<v1::Entry> entry = context.connection.Call<v1::Entry>(request);
  if (absl::IsNotFound(entry.status())) return Miss(request.key());
  if (entry.ok() && context.json) PrintJson(*entry);
  return entry.status();
}

Command WithPinAction(Command command, bool pinned) {
  v1::PinRequest& request = command.Runs(Pin);
  request.set_pinned(pinned);
  AddKeyParameters(command, *request.mutable_key());
  return command;
}

}  // namespace

Command PinCommand() {
  return WithPinAction(
      {"pin", "Keep an entry from being evicted", "It still counts against its namespace's quota."},
      true);
}

Command UnpinCommand() { return WithPinAction({"unpin", "Let an entry be evicted again"}, false); }

}  // namespace kerncache::cli
