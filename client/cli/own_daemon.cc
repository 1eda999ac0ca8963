// kerncache start, kerncache stop
//
// The starters keep their files in the data directory, which is the one thing that they all agree
// on: a login session and a batch job may have different runtime directories.

#include "client/cli/own_daemon.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "client/cli/commands.h"
#include "client/cli/export.h"
#include "client/cli/other_release.h"
#include "client/cli/output.h"
#include "client/cli/subprocess.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/local_files.h"
#include "client/cpp/settings.h"
#include "common/paths.h"
#include "common/sha256.h"
#include "common/text.h"
#include "common/units.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

constexpr char kLogFile[] = "kerncached.log";
constexpr char kStartLockFile[] = "start.lock";
constexpr char kRuntimeLink[] = "runtime";
constexpr uint64_t kMaxLogSize = kMiB;
// For a daemon that has closed its sockets to close its database too.
constexpr absl::Duration kHandOverTimeout = absl::Seconds(3);
constexpr absl::Duration kPreloadTimeout = absl::Minutes(5);
constexpr absl::Duration kStopTimeout = absl::Minutes(1);

using Environment = std::map<std::string, std::string>;

std::filesystem::path DaemonBesideCommand() { return OwnProgram().parent_path() / "kerncached"; }

UserDataDir OwnDataDir() {
  const std::string chosen = Variable("KERNCACHED_DATA_DIR");
  return chosen.empty() ? UserDataDir::Choose() : UserDataDir{.path = chosen};
}

bool TryLock(const Descriptor& file) { return flock(file.get(), LOCK_EX | LOCK_NB) == 0; }

// A daemon holds such a lock on its data directory, and on the file `lock` beside its sockets.
bool IsLocked(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file.valid() && !TryLock(file);
}

std::string LastLine(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::string last;
  for (std::string line; std::getline(file, line);) last = line;
  return last;
}

// Runs in the daemon's process, before it becomes the daemon. `defaults` fill in unset variables.
void PrepareDaemonEnvironment(const Environment& defaults) {
  for (const auto& [name, value] : defaults) setenv(name.c_str(), value.c_str(), /*replace=*/0);
  setenv("KERNCACHED_IDLE_TIMEOUT", "1h", /*replace=*/0);
  // These would be meant for the job, if systemd runs that.
  for (const char* name : {"JOURNAL_STREAM", "NOTIFY_SOCKET", "STATE_DIRECTORY", "WATCHDOG_USEC"}) {
    unsetenv(name);
  }
  for (const char* name : {"KERNCACHED_CONFIG", "KERNCACHED_DATA_DIR", "XDG_CACHE_HOME"}) {
    std::error_code error;
    const std::filesystem::path path = std::filesystem::absolute(Variable(name), error);
    if (!error) setenv(name, path.c_str(), /*replace=*/1);
  }
}

absl::Status Launch(const std::filesystem::path& data, const std::filesystem::path& runtime,
                    const Environment& defaults, absl::Duration timeout) {
  std::error_code ignored;
  const std::filesystem::path log = data / kLogFile;
  if (std::filesystem::file_size(log, ignored) > kMaxLogSize) {
    std::filesystem::rename(log, log.native() + ".old", ignored);
  }
  std::filesystem::remove(data / kRuntimeLink, ignored);
  std::filesystem::create_directory_symlink(runtime, data / kRuntimeLink, ignored);

  const std::filesystem::path beside = DaemonBesideCommand();
  const std::string program = access(beside.c_str(), X_OK) == 0 ? beside : beside.filename();
  std::vector<std::string> command = {program, "--runtime-dir", runtime};
  const auto is_set = [&](const char* name) {
    return !Variable(name).empty() || defaults.contains(name);
  };
  // Later jobs may have other GPUs than this one.
  if (!is_set("KERNCACHED_GPUS") && !is_set("KERNCACHED_CONFIG"))
    command.emplace_back("--gpus=callers");
  KC_ASSIGN_OR_RETURN(const pid_t pid,
                      StartDetached(command, log, [&] { PrepareDaemonEnvironment(defaults); }));
  bool ended = false;
  // The daemon opens this socket last.
  const bool over = AwaitWithProgress("Starting the daemon", timeout, [&] {
    ended = waitpid(pid, nullptr, WNOHANG) == pid;
    return ended || Listens(runtime / kLoginSocket);
  });
  if (over && !ended) return absl::OkStatus();
  return absl::UnavailableError(fmt::format(
      "{}; {} says: {}", ended ? "the daemon did not start" : "the daemon is still starting",
      Printable(log.native()), Printable(LastLine(log))));
}

// Makes the sockets of a daemon that serves this data elsewhere appear in `runtime` too.
bool LinkToRunning(const std::filesystem::path& data, const std::filesystem::path& runtime) {
  std::error_code error;
  const std::filesystem::path other = std::filesystem::canonical(data / kRuntimeLink, error);
  if (error || !Listens(other / kLoginSocket)) return false;
  if (std::filesystem::equivalent(other, runtime, error)) return true;
  for (const char* socket : {kRedisSocket, kGrpcSocket, kLoginSocket}) {
    std::filesystem::remove(runtime / socket, error);
    std::filesystem::create_symlink(other / socket, runtime / socket, error);
  }
  return !error;
}

absl::Status StartIfAbsent(const std::filesystem::path& data, const std::filesystem::path& runtime,
                           const Environment& defaults, absl::Duration timeout) {
  if (Listens(runtime / kLoginSocket)) return absl::OkStatus();
  KC_RETURN_IF_ERROR(MakeOwnDirectory(runtime));
  bool is_free = false;
  const bool over = AwaitWithProgress("Waiting for another daemon", kHandOverTimeout, [&] {
    is_free = !IsLocked(data);
    return is_free || Listens(runtime / kLoginSocket) || LinkToRunning(data, runtime);
  });
  if (is_free) return Launch(data, runtime, defaults, timeout);
  if (over) return absl::OkStatus();
  return absl::UnavailableError(
      fmt::format("{} is in use by a kerncached that does not listen in {}",
                  Printable(data.native()), Printable(runtime.native())));
}

// Imports each archive once for a data directory, so that it does not undo what jobs have stored.
absl::Status Preload(const std::string& archives, const std::filesystem::path& data,
                     const ClientOptions& options) {
  absl::Status outcome;
  const std::vector<std::string> paths = absl::StrSplit(archives, ':', absl::SkipEmpty());
  for (const std::string& path : paths) {
    struct stat file {};
    if (stat(path.c_str(), &file) != 0) {
      outcome.Update(FileError("read", path));
      continue;
    }
    const std::string identity =
        fmt::format("{} {} {} {}", path, file.st_size, file.st_mtime, options.default_namespace);
    const std::filesystem::path marker = data / ("preloaded-" + Sha256Hex(identity).substr(0, 16));
    if (access(marker.c_str(), F_OK) == 0) continue;
    const absl::Status status = ImportAsOwn(path, options);
    if (status.ok()) std::ofstream(marker) << path << '\n';
    outcome.Update(status);
  }
  return WithContext(outcome, "KERNCACHE_PRELOAD");
}

// Asks a daemon to finish its calls and end, and waits for that.
absl::Status Terminate(pid_t pid, const std::filesystem::path& runtime, absl::Duration timeout) {
  if (kill(pid, SIGTERM) != 0) return ErrnoError("cannot stop the daemon");
  kill(pid, SIGCONT);
  // Where nothing reaps orphans, as in many containers, the process itself would never be gone.
  const auto has_ended = [&] { return !IsLocked(runtime / "lock"); };
  if (AwaitWithProgress("Stopping the daemon", timeout, has_ended)) return absl::OkStatus();
  return absl::DeadlineExceededError(fmt::format("the daemon, process {}, has not ended", pid));
}

// The daemon that was started on this data, if it may be of another release than this command.
std::optional<pid_t> FindDaemonToReplace(const std::filesystem::path& data) {
  return FindDaemonOfOtherProgram(data / kRuntimeLink, data / kLogFile, DaemonBesideCommand());
}

// Ends the daemon if it is idle and of another release, and then returns its settings. The next one
// needs them: with a smaller budget it would evict entries.
absl::StatusOr<Environment> StopIfOfOtherRelease(const std::filesystem::path& data,
                                                 absl::Duration timeout) {
  const std::optional<pid_t> pid = FindDaemonToReplace(data);
  if (!pid || !IsIdleAndOfOtherRelease(data / kRuntimeLink)) return Environment();
  Environment settings = SettingsOfDaemon(*pid);
  KC_RETURN_IF_ERROR(Terminate(*pid, data / kRuntimeLink, timeout));
  return settings;
}

absl::Status StartDaemon(Context& context) {
  KC_RETURN_IF_ERROR(EnsureDaemon(context.connection.options()));
  return context.connection.Token().status();
}

absl::Status StopDaemon(Context& context) {
  const ClientOptions& options = context.connection.options();
  KC_ASSIGN_OR_RETURN(const Endpoint named, FindEndpoint(options));
  std::filesystem::path socket = named.socket;
  if (options.endpoint.empty()) {
    socket = std::filesystem::path(UserRuntimeDir()) / kGrpcSocket;
    if (!Listens(socket)) socket = OwnDataDir().path / kRuntimeLink / kGrpcSocket;
  } else if (socket.empty()) {
    return absl::InvalidArgumentError("only a daemon on a Unix socket can be stopped");
  }
  std::error_code error;
  socket = std::filesystem::canonical(socket, error);
  if (error || !Listens(socket)) {
    fmt::print(stderr, "You have no daemon running.\n");
    return absl::OkStatus();
  }
  KC_ASSIGN_OR_RETURN(const pid_t pid, FindOwnProcess(socket, options.timeout));
  return Terminate(pid, socket.parent_path(), kStopTimeout);
}

}  // namespace

absl::Status EnsureDaemon(const ClientOptions& options, bool may_replace) {
  if (!options.endpoint.empty()) return absl::OkStatus();
  std::error_code ignored;
  const std::filesystem::path runtime = std::filesystem::absolute(UserRuntimeDir(), ignored);
  const std::string archives = Variable("KERNCACHE_PRELOAD");
  KC_ASSIGN_OR_RETURN(const Endpoint found, FindEndpoint(options));
  const std::filesystem::path serving = found.socket.parent_path();
  const UserDataDir data = OwnDataDir();
  if (Listens(serving / kLoginSocket)) {
    if (serving == kServiceRuntimeDir) return absl::OkStatus();
    if ((archives.empty() || serving != runtime) &&
        !(may_replace && FindDaemonToReplace(data.path))) {
      return absl::OkStatus();
    }
  }

  KC_RETURN_IF_ERROR(data.Create());
  const std::filesystem::path lock_path = data.path / kStartLockFile;
  const Descriptor lock(open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock.valid()) return FileError("write to", data.path);
  if (!AwaitWithProgress("Waiting for the daemon to start",
                         archives.empty() ? options.timeout : kPreloadTimeout,
                         [&] { return TryLock(lock); })) {
    return absl::UnavailableError("another process is still starting the daemon");
  }
  Environment settings;
  if (may_replace) {
    KC_ASSIGN_OR_RETURN(settings, StopIfOfOtherRelease(data.path, options.timeout));
  }
  KC_RETURN_IF_ERROR(StartIfAbsent(data.path, runtime, settings, options.timeout));
  return Preload(archives, data.path, options);
}

bool HadOwnDaemon() { return access((OwnDataDir().path / kLogFile).c_str(), F_OK) == 0; }

Command StartCommand() {
  Command command{
      "start", "Start your own daemon, unless one serves",
      "`run` does this by itself. The daemon takes its settings from variables such as\n"
      "KERNCACHED_MAX_SIZE, and ends after an idle hour. One of another release is replaced as\n"
      "soon as it has no client.",
      StartDaemon};
  command.restarts_own_daemon = false;
  return command;
}

Command StopCommand() {
  Command command{"stop", "End your own daemon",
                  "Returns once it has ended. What it has stored stays.", StopDaemon};
  command.restarts_own_daemon = false;
  return command;
}

}  // namespace kerncache::cli
