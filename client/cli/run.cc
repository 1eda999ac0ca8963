// kerncache run

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "client/cli/commands.h"
#include "client/cli/daemon_settings.h"
#include "client/cli/job.h"
#include "client/cli/output.h"
#include "client/cli/own_daemon.h"
#include "client/cli/report/verdict.h"
#include "client/cli/selection.h"
#include "client/cli/settings.h"
#include "client/cli/stop.h"
#include "client/cli/subprocess.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/settings.h"
#include "common/paths.h"
#include "common/text.h"

namespace kerncache::cli {
namespace {

struct RunArguments {
  std::vector<std::string> words;
  std::string label;
  std::string skip_tracing;
  std::filesystem::path share;
  bool refresh = false;
  bool check = false;
  bool gemms = false;
  bool require_warm = false;
};

// Starts a daemon if need be, and registers the run, which would otherwise begin with the job's
// first lookup. The daemon can so prefetch for it. The job must start whatever state the daemon is
// in, and will report any trouble with it.
void RegisterRun(ClientOptions options) {
  const absl::Status status = EnsureDaemon(options, Starter::kJob);
  if (!status.ok()) Warn(Message(status));
  options.timeout = std::min(options.timeout, absl::Milliseconds(500));
  v1::ReportRequest request;
  request.set_namespace_(options.default_namespace);
  Connection(options).Call<v1::ReportResponse>(request).IgnoreError();
}

// The job may change its directory, and start the daemon again.
void ExportShare(const std::filesystem::path& given, const ClientOptions& options) {
  if (!given.empty()) setenv(kShareVariable, given.c_str(), /*replace=*/1);
  if (Variable(kShareVariable).empty()) return;
  if (options.endpoint.empty()) {
    setenv(kShareVariable, WantedSettings()[kDaemonsShareVariable].c_str(), /*replace=*/1);
  } else {
    Warn("ignoring KERNCACHE_SHARE and --share, since an endpoint is named");
    unsetenv(kShareVariable);  // So that the job does not say so again.
  }
}

// Otherwise the error says what the job compiled, or why that is not known.
absl::Status CheckWarm(ClientOptions options) {
  v1::ListRunsRequest request;
  request.set_id(std::exchange(options.run_id, ""));
  Connection connection(std::move(options));
  auto listed = connection.Call<v1::ListRunsResponse>(request);
  if (listed.ok() && listed->runs().empty())
    listed = absl::NotFoundError("the daemon never saw it");
  KC_RETURN_IF_ERROR(WithContext(listed.status(), "cannot tell whether the job was warm"));
  for (const v1::Run& run : listed->runs()) {
    if (!run.has_compiled()) continue;
    const auto report = FetchReport(connection, run.id(), run.label());
    std::string text = "the job had to compile:\n" + (report.ok() ? RenderCauses(*report) : "");
    text.pop_back();
    return absl::FailedPreconditionError(text);
  }
  return absl::OkStatus();
}

// A container or a batch job takes the user's own daemon with it, so what that has queued for other
// nodes must be sent before this process ends.
void FlushOwnDaemon(const ClientOptions& options) {
  // If there can be no daemon, the job has been told.
  if (!EnsureDaemon(options, Starter::kPartOfRun).ok()) return;
  const absl::Status flushed = FlushUploads(options, options.timeout);
  if (!flushed.ok() && !absl::IsUnimplemented(flushed)) Warn(Message(flushed));
}

absl::Status Run(const RunArguments& args, Context& context) {
  if (args.words.empty()) {
    return absl::InvalidArgumentError("name a command, as in: kerncache run -- python train.py");
  }
  ClientOptions options = context.connection.options();
  KC_RETURN_IF_ERROR(FindEndpoint(options).status());
  if (!args.label.empty()) setenv("KERNCACHE_LABEL", args.label.c_str(), /*replace=*/1);
  ExportShare(args.share, options);
  options.run_id = NewRunId();
  options.label = Variable("KERNCACHE_LABEL");
  if (options.label.empty()) options.label = ScriptName(args.words);

  // In a child, so that the job inherits nothing of gRPC's, and is not the daemon's parent.
  const pid_t child = fork();
  if (child == 0) {
    RegisterRun(options);
    _exit(0);
  }
  WarnOfMissingPackage(args.words);
  if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));

  KC_ASSIGN_OR_RETURN(const Endpoint endpoint, FindEndpoint(options));
  setenv("KERNCACHE_ENABLE", "1", /*replace=*/1);
  setenv("KERNCACHE_ENDPOINT", endpoint.name.c_str(), /*replace=*/1);
  setenv("KERNCACHE_PROGRAM", OwnProgram().replace_filename("kerncache").c_str(), /*replace=*/1);
  setenv(kRunVariable, (options.run_id + " " + options.label).c_str(), /*replace=*/1);
  // The service comes back by itself. A daemon of the user's own is for the workers to start again.
  const bool is_own =
      options.endpoint.empty() && endpoint.socket.parent_path() != kServiceRuntimeDir;
  if (is_own) {
    setenv(kAutostartVariable, "1", /*replace=*/1);
    setenv(kRunHostVariable, HostName().c_str(), /*replace=*/1);
  } else {
    unsetenv(kAutostartVariable);
  }
  if (!args.skip_tracing.empty()) {
    setenv("KERNCACHE_SKIP_TRACING", args.skip_tracing.c_str(), /*replace=*/1);
  }
  if (args.check) setenv("KERNCACHE_CHECK", "1", /*replace=*/1);
  if (args.gemms) setenv("KERNCACHE_GEMMS", "1", /*replace=*/1);
  args.refresh ? StartRefresh() : SetRefreshTimeIfMissing();
  const bool may_share = is_own && MayShare(WantedSettings());
  if (!may_share && !args.require_warm) ExecProgram(args.words);

  const int status = RunInStead(args.words);
  if (may_share) FlushOwnDaemon(options);
  if (status != 0 || !args.require_warm) ExitLike(status);
  const absl::Status warm = CheckWarm(options);
  // A miss exits with 1.
  return warm.ok() ? warm : absl::NotFoundError("--require-warm: " + std::string(Message(warm)));
}

}  // namespace

Command RunCommand() {
  Command command{"run", "Run a command, unchanged, with every cache on", R"(Examples:
  kerncache run -- python train.py
  kerncache run --share /scratch/me/kerncache --label llama-sft -- torchrun --nproc-per-node 8 train.py

The command's Python needs the kerncache package. Your own daemon is started if there is none and you
name no endpoint. The command runs even without a daemon or with a bad setting, and its exit status
is passed on. That is 127 if there is no such program, and 126 if it cannot be run.)"};
  command.ignores_bad_settings = true;
  command.restarts_own_daemon = false;
  RunArguments& args = command.Runs(Run);
  command.Option("--label", "NAME",
                 "Name this run and the entries that it uses (default: the script's name)",
                 IntoLabel(args.label));
  command.Option("--share", "DIR",
                 "Share your entries with other nodes through a directory that they all mount",
                 Into(args.share));
  command.Flag("--refresh",
               "Make everything again, past local caches too, and replace what is stored",
               args.refresh);
  command.Flag("--check", "Make each hit's value again, use the new one, and report differences",
               args.check);
  const auto set_skipping = [&args](const std::string& word) {
    if (word != "true" && word != "check") {
      return absl::InvalidArgumentError(Quote(word) + " is not check, the only word that it takes");
    }
    args.skip_tracing = word == "check" ? word : "1";
    return absl::OkStatus();
  };
  command
      .Option("--skip-tracing", "",
              "Serve the frames that Dynamo has traced. With =check, trace as well and compare",
              set_skipping)
      .takes_word = true;
  command.Flag("--gemms", "Run PyTorch's GEMMs on tuned kernels, wherever those win", args.gemms);
  command.Flag("--require-warm", "Exit with 1 if the job succeeded, but had to compile something",
               args.require_warm);
  const auto add = [&args](const std::string& word) {
    args.words.push_back(word);
    return absl::OkStatus();
  };
  command.Argument("COMMAND", "The program, and then its arguments", add).repeated = true;
  return command;
}

}  // namespace kerncache::cli
