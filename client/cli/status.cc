// kerncache status, kerncache token

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cpp/endpoint.h"
#include "fmt/core.h"
#include "google/protobuf/struct.pb.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {
namespace {

struct StatusArguments {
  absl::Duration wait;
};

absl::StatusOr<v1::DaemonStatus> AwaitDaemon(Connection& connection, absl::Duration wait) {
  absl::StatusOr<v1::DaemonStatus> daemon;
  AwaitWithProgress("Waiting for the daemon", wait, [&] {
    daemon = connection.Call<v1::DaemonStatus>(v1::GetStatusRequest());
    return !absl::IsUnavailable(daemon.status()) && !absl::IsDeadlineExceeded(daemon.status());
  });
  return daemon;
}

absl::Status Status(const StatusArguments& args, Context& context) {
  KC_ASSIGN_OR_RETURN(const v1::DaemonStatus daemon, AwaitDaemon(context.connection, args.wait));
  if (context.json) {
    PrintJson(daemon);
    return absl::OkStatus();
  }
  KC_ASSIGN_OR_RETURN(const Endpoint endpoint, FindEndpoint(context.connection.options()));
  const std::string& chosen = context.connection.options().default_namespace;
  Table table({"", ""});
  table.Add({"Daemon", fmt::format("kerncached {}, serving for {}", daemon.version(),
                                   FormatSince(daemon.start_time()))});
  table.Add({"Endpoint", endpoint.name});
  table.Add({"Caller", daemon.caller() + (daemon.admin() ? " (admin)" : "")});
  table.Add({"Namespace", chosen.empty() ? daemon.home_namespace() : chosen});
  if (!daemon.remote().empty()) table.Add({RemoteHeading(daemon.remote()), daemon.remote()});
  for (const std::string& warning : daemon.warnings()) table.Add({"Warning", warning});
  table.Print();
  return absl::OkStatus();
}

absl::Status Token(Context& context) {
  KC_ASSIGN_OR_RETURN(const Endpoint endpoint, FindEndpoint(context.connection.options()));
  if (endpoint.socket.empty()) {
    return absl::InvalidArgumentError(
        "only a Unix socket hands out tokens; those for TCP are in the daemon's configuration");
  }
  KC_ASSIGN_OR_RETURN(const std::string token, context.connection.Token());
  google::protobuf::Struct object;
  (*object.mutable_fields())["token"].set_string_value(token);
  fmt::print("{}\n", context.json ? ToJson(object) : token);
  return absl::OkStatus();
}

}  // namespace

Command StatusCommand() {
  Command command{"status", "Say whether the daemon serves, and who it takes you to be",
                  "Exits with 0 if it serves, and with 3 if not."};
  command.restarts_own_daemon = false;
  StatusArguments& args = command.Runs(Status);
  command.Option("--wait", "TIME", "Give a daemon that is starting this long, such as 30s",
                 Into(args.wait));
  return command;
}

Command TokenCommand() {
  return {"token", "Print your login token, for other gRPC tools",
          R"end(It is valid on the Unix socket until the daemon restarts. Example:
  grpcurl -plaintext -H "authorization: Bearer $(kerncache token)" \
    unix:///run/kerncache/grpc.sock kerncache.v1.Admin/GetStatus)end",
          Token};
}

}  // namespace kerncache::cli
