#include "client/cli/other_release.h"

#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "client/cpp/connection.h"
#include "client/cpp/endpoint.h"
#include "common/paths.h"
#include "common/version.h"
#include "fmt/core.h"
#include "kerncache/v1/admin.pb.h"
#include "kerncache/v1/tuner.pb.h"

namespace kerncache::cli {
namespace {

constexpr absl::Duration kIdleCheckTimeout = absl::Seconds(2);
// Ranks that start together each connect for a moment, which must not count as a running job.
constexpr int kIdleCheckTries = 10;
constexpr absl::Duration kIdleCheckPause = absl::Milliseconds(10);

std::filesystem::path ProcessFile(pid_t pid, std::string_view name) {
  return fmt::format("/proc/{}/{}", pid, name);
}

// The daemon's own user is an admin, and so sees every user's clients here, and jobs below.
absl::StatusOr<bool> HasOtherClients(Connection& connection) {
  KC_ASSIGN_OR_RETURN(const auto stats, connection.Call<v1::Stats>(v1::GetStatsRequest()));
  uint64_t active = 0;
  for (const v1::Stats::Client& client : stats.clients()) active += client.active();
  constexpr uint64_t kThisConnectionAndCall = 2;
  return active > kThisConnectionAndCall;
}

absl::StatusOr<bool> AskIfReplaceable(const std::filesystem::path& runtime) {
  Connection connection(
      {.endpoint = "unix:" + (runtime / kGrpcSocket).native(), .timeout = kIdleCheckTimeout},
      Connection::Accepts::kAnyVersion);
  KC_ASSIGN_OR_RETURN(const std::string version, connection.DaemonVersion());
  if (version == kVersion) return false;
  KC_ASSIGN_OR_RETURN(const auto tuner,
                      connection.Call<v1::ListJobsResponse>(v1::ListJobsRequest()));
  if (!tuner.jobs().empty()) return false;

  for (int tries = 1;; ++tries) {
    KC_ASSIGN_OR_RETURN(const bool is_busy, HasOtherClients(connection));
    if (!is_busy || tries == kIdleCheckTries) return !is_busy;
    // A new connection makes the daemon notice the ones that have closed.
    Listens(runtime / kLoginSocket);
    absl::SleepFor(kIdleCheckPause);
  }
}

}  // namespace

std::optional<pid_t> FindDaemonOfOtherProgram(const std::filesystem::path& runtime,
                                              const std::filesystem::path& log,
                                              const std::filesystem::path& program) {
  const absl::StatusOr<pid_t> pid = FindOwnProcess(runtime / kLoginSocket, absl::Milliseconds(100));
  std::error_code ignored;
  if (!pid.ok() || access(program.c_str(), X_OK) != 0 ||
      std::filesystem::equivalent(ProcessFile(*pid, "exe"), program, ignored) ||
      !std::filesystem::equivalent(ProcessFile(*pid, "fd/2"), log, ignored)) {
    return std::nullopt;
  }
  return *pid;
}

bool IsIdleAndOfOtherRelease(const std::filesystem::path& runtime) {
  // In a child, since gRPC starts threads, and this process has yet to fork the new daemon.
  const pid_t child = fork();
  if (child == 0) _exit(AskIfReplaceable(runtime).value_or(false) ? 0 : 1);
  int status = 0;
  return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

std::map<std::string, std::string> SettingsOfDaemon(pid_t pid) {
  std::map<std::string, std::string> settings;
  std::ifstream environment(ProcessFile(pid, "environ"));
  for (std::string variable; std::getline(environment, variable, '\0');) {
    if (!variable.starts_with("KERNCACHED_") && !variable.starts_with("AWS_")) continue;
    const std::pair<std::string, std::string> setting =
        absl::StrSplit(variable, absl::MaxSplits('=', 1));
    settings.insert(setting);
  }
  return settings;
}

}  // namespace kerncache::cli
