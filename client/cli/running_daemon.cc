#include "client/cli/running_daemon.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "absl/time/clock.h"
#include "client/cli/output.h"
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

absl::StatusOr<bool> AskIfIdle(const std::filesystem::path& socket, bool and_of_other_release) {
  Connection connection({.endpoint = "unix:" + socket.native(), .timeout = kIdleCheckTimeout},
                        Connection::Accepts::kAnyVersion);
  KC_ASSIGN_OR_RETURN(const std::string version, connection.DaemonVersion());
  if (and_of_other_release && version == kVersion) return false;
  KC_ASSIGN_OR_RETURN(const auto tuner,
                      connection.Call<v1::ListJobsResponse>(v1::ListJobsRequest()));
  if (!tuner.jobs().empty()) return false;

  for (int tries = 1;; ++tries) {
    KC_ASSIGN_OR_RETURN(const bool is_busy, HasOtherClients(connection));
    if (!is_busy || tries == kIdleCheckTries) return !is_busy;
    // A new connection makes the daemon notice the ones that have closed.
    Listens(socket.parent_path() / kLoginSocket);
    absl::SleepFor(kIdleCheckPause);
  }
}

}  // namespace

bool TryLock(const Descriptor& file) { return flock(file.get(), LOCK_EX | LOCK_NB) == 0; }

bool IsLocked(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file.valid() && !TryLock(file);
}

absl::StatusOr<RunningDaemon> RunningDaemon::Find(const std::filesystem::path& socket,
                                                  absl::Duration timeout) {
  KC_ASSIGN_OR_RETURN(const pid_t pid,
                      FindOwnProcess(socket.parent_path() / kLoginSocket, timeout));
  std::error_code ignored;
  // The kernel adds to the name of a file that has been removed.
  const std::filesystem::path log =
      std::filesystem::read_symlink(ProcessFile(pid, "fd/2"), ignored);
  return RunningDaemon{pid, socket,
                       log.filename().native().starts_with(kLogFile) ? log.parent_path() : ""};
}

bool RunningDaemon::RunsOtherThan(const std::filesystem::path& program) const {
  std::error_code ignored;
  return access(program.c_str(), X_OK) == 0 &&
         !std::filesystem::equivalent(ProcessFile(pid, "exe"), program, ignored);
}

bool RunningDaemon::IsNicer() const {
  return getpriority(PRIO_PROCESS, pid) > std::max(getpriority(PRIO_PROCESS, 0), 0);
}

bool RunningDaemon::IsIdle(bool and_of_other_release) const {
  // In a child, since gRPC starts threads, and this process has yet to fork the new daemon.
  const pid_t child = fork();
  if (child == 0) _exit(AskIfIdle(socket, and_of_other_release).value_or(false) ? 0 : 1);
  int status = 0;
  return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

absl::Status RunningDaemon::Terminate(absl::Duration timeout) const {
  // The socket may be a link to another runtime directory.
  std::error_code ignored;
  const std::filesystem::path lock =
      std::filesystem::weakly_canonical(socket, ignored).replace_filename("lock");
  if (kill(pid, SIGTERM) != 0 && errno != ESRCH) return ErrnoError("cannot stop the daemon");
  kill(pid, SIGCONT);
  // Where nothing reaps orphans, as in many containers, the process itself would never be gone.
  if (AwaitWithProgress("Stopping the daemon", timeout, [&] { return !IsLocked(lock); })) {
    return absl::OkStatus();
  }
  return absl::DeadlineExceededError(fmt::format("the daemon, process {}, has not ended", pid));
}

}  // namespace kerncache::cli
