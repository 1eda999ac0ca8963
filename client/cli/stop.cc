// kerncache flush, kerncache stop

#include "client/cli/stop.h"

#include <csignal>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/own_daemon.h"
#include "client/cli/running_daemon.h"
#include "client/cpp/endpoint.h"
#include "common/time.h"
#include "fmt/core.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {
namespace {

constexpr absl::Duration kFlushBeforeStop = absl::Seconds(30);
constexpr absl::Duration kStopTimeout = absl::Minutes(1);

struct FlushArguments {
  absl::Duration wait = absl::InfiniteDuration();
};

absl::Status Flush(const FlushArguments& args, Context& context) {
  const ClientOptions& options = context.connection.options();
  // If that fails, so does the call.
  if (ExpectsOwnDaemon()) EnsureDaemon(options, Starter::kPartOfRun).IgnoreError();
  return FlushUploads(options, args.wait == absl::InfiniteDuration() ? options.timeout : args.wait);
}

absl::Status Stop(Context& context) {
  ClientOptions options = context.connection.options();
  KC_ASSIGN_OR_RETURN(const Endpoint named, FindEndpoint(options));
  if (named.socket.empty()) {
    return absl::InvalidArgumentError("only a daemon on a Unix socket can be stopped");
  }
  const std::filesystem::path socket = options.endpoint.empty() ? OwnSocket() : named.socket;
  if (!Listens(socket)) {
    fmt::print(stderr, "You have no daemon running.\n");
    return absl::OkStatus();
  }
  KC_ASSIGN_OR_RETURN(const RunningDaemon daemon, RunningDaemon::Find(socket, options.timeout));
  kill(daemon.pid, SIGCONT);
  options.endpoint = "unix:" + socket.native();
  const absl::Status flushed = FlushUploads(options, kFlushBeforeStop);
  if (absl::IsAborted(flushed)) Warn(Message(flushed));
  return daemon.Terminate(kStopTimeout);
}

}  // namespace

absl::Status FlushUploads(ClientOptions options, absl::Duration wait) {
  // A job that has already waited for a frozen daemon must not wait as long again.
  options.timeout = std::min(options.timeout, absl::Seconds(3));
  v1::FlushRequest request;
  *request.mutable_max_wait() = ToProto(wait);
  Progress progress;
  progress.Show("Sending what is queued for other nodes");
  const auto left = Connection(options, Connection::Accepts::kAnyVersion)
                        .Call<v1::FlushResponse>(request, wait + options.timeout);
  if (!left.ok()) return WithContext(left.status(), "cannot tell what has reached other nodes");
  if (left->unsent() == 0) return absl::OkStatus();
  return absl::AbortedError(fmt::format("{} not been sent to other nodes: {}",
                                        FormatCount(left->unsent(), "entry has", "entries have"),
                                        left->reason()));
}

Command FlushCommand() {
  Command command{"flush", "Wait until what is queued has been sent to other nodes",
                  "`run` and `stop` do this by themselves. Exits with 3, and says what is left, if "
                  "the time\nruns out or the bucket or directory fails."};
  command.restarts_own_daemon = false;
  FlushArguments& args = command.Runs(Flush);
  command.Option("--wait", "TIME", "Wait this long at most (default: KERNCACHE_TIMEOUT)",
                 Into(args.wait));
  return command;
}

Command StopCommand() {
  Command command{"stop", "End your own daemon",
                  "Gives it 30 s to send what is queued for other nodes, and says what is left. "
                  "Returns once it\nhas ended. What it has stored stays.",
                  Stop};
  command.restarts_own_daemon = false;
  return command;
}

}  // namespace kerncache::cli
