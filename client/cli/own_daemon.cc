// kerncache start
//
// The starters keep their files in the data directory, which is the one thing that they all agree
// on: a login session and a batch job may have different runtime directories.

#include "client/cli/own_daemon.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <fstream>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "client/cli/commands.h"
#include "client/cli/daemon_settings.h"
#include "client/cli/export.h"
#include "client/cli/output.h"
#include "client/cli/running_daemon.h"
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

namespace fs = std::filesystem;

constexpr char kStartLockFile[] = "start.lock";
constexpr char kRuntimeLink[] = "runtime";
constexpr const char* kSockets[] = {kRedisSocket, kGrpcSocket, kLoginSocket};
constexpr uint64_t kMaxLogSize = kMiB;
// For a daemon that has closed its sockets to send its last uploads, and close its database.
constexpr absl::Duration kHandOverTimeout = absl::Seconds(8);
constexpr absl::Duration kPreloadTimeout = absl::Minutes(5);

fs::path DaemonBesideCommand() { return OwnProgram().parent_path() / "kerncached"; }

UserDataDir OwnDataDir() {
  const std::string chosen = Variable(kDataDirVariable);
  return chosen.empty() ? UserDataDir::Choose() : UserDataDir{.path = chosen};
}

fs::path OwnRuntimeDir() {
  std::error_code ignored;
  return fs::absolute(UserRuntimeDir(), ignored);
}

// The daemon opens login.sock last.
bool IsServing(const fs::path& runtime) {
  const auto exists = [&](const char* name) { return access((runtime / name).c_str(), F_OK) == 0; };
  return std::ranges::all_of(kSockets, exists) && Listens(runtime / kLoginSocket);
}

// Says why a daemon has not started, from what it has added to its log after `offset`.
std::string LastWords(const fs::path& log, uint64_t offset) {
  std::ifstream file(log);
  file.seekg(static_cast<std::streamoff>(offset));
  std::string last;
  for (std::string line; std::getline(file, line);) last = line;
  return Printable(log.native() +
                   (last.empty() ? " has no word of it: is its disk full?" : " says: " + last));
}

// Runs in the daemon's process, before it becomes the daemon.
void PrepareDaemonEnvironment(const DaemonSettings& settings) {
  for (const auto& [name, value] : settings) setenv(name.c_str(), value.c_str(), /*replace=*/1);
  setenv("KERNCACHED_IDLE_TIMEOUT", "1h", /*replace=*/0);
  // These would be meant for the job, if systemd runs that.
  for (const char* name : {"JOURNAL_STREAM", "NOTIFY_SOCKET", "STATE_DIRECTORY", "WATCHDOG_USEC"}) {
    unsetenv(name);
  }
  std::error_code error;
  const fs::path cache = fs::absolute(Variable("XDG_CACHE_HOME"), error);
  if (!error) setenv("XDG_CACHE_HOME", cache.c_str(), /*replace=*/1);
}

absl::Status Launch(const fs::path& data, const fs::path& runtime, const DaemonSettings& settings,
                    absl::Duration timeout) {
  std::error_code error, ignored;
  const fs::path log = data / kLogFile;
  uint64_t log_size = fs::file_size(log, error);
  if (log_size > kMaxLogSize) {
    if (!error) fs::rename(log, log.native() + ".old", ignored);
    log_size = 0;
  }
  fs::remove(data / kRuntimeLink, ignored);
  fs::create_directory_symlink(runtime, data / kRuntimeLink, ignored);
  mkdir((data / kInnerSocketDir).c_str(), 0700);
  fs::create_directory_symlink("..", data / kInnerSocketDir / "lock", ignored);

  const fs::path beside = DaemonBesideCommand();
  const std::string program = access(beside.c_str(), X_OK) == 0 ? beside : beside.filename();
  std::vector<std::string> command = {program, "--runtime-dir", runtime};
  // Later jobs may have other GPUs than this one.
  if (!settings.contains("KERNCACHED_GPUS") && !settings.contains("KERNCACHED_CONFIG")) {
    command.emplace_back("--gpus=callers");
  }
  KC_ASSIGN_OR_RETURN(const pid_t pid,
                      StartDetached(command, log, [&] { PrepareDaemonEnvironment(settings); }));
  bool ended = false;
  const bool over = AwaitWithProgress("Starting the daemon", timeout, [&] {
    ended = waitpid(pid, nullptr, WNOHANG) == pid;
    return ended || IsServing(runtime);
  });
  if (ended) return absl::AbortedError("the daemon did not start; " + LastWords(log, log_size));
  KeepSettings(data, settings);
  if (over) return absl::OkStatus();
  return absl::UnavailableError("the daemon is still starting; its log is " +
                                Printable(log.native()));
}

// Makes the sockets of a daemon that serves this data elsewhere appear in `runtime` too. Only one
// of an earlier release lacks sockets in its data directory.
bool LinkToRunning(const fs::path& data, const fs::path& runtime) {
  for (const char* place : {kInnerSocketDir, kRuntimeLink}) {
    std::error_code error;
    const fs::path other = fs::canonical(data / place, error);
    const Descriptor directory(open(other.c_str(), O_PATH | O_CLOEXEC));
    // The path itself may be too long to connect to.
    if (!directory.valid() || !IsServing(fmt::format("/proc/self/fd/{}", directory.get())))
      continue;
    if (fs::equivalent(other, runtime, error)) return true;
    if (!MakeOwnDirectory(runtime).ok()) return false;
    for (const char* socket : kSockets) {
      fs::remove(runtime / socket, error);
      fs::create_symlink(other / socket, runtime / socket, error);
    }
    return !error;
  }
  return false;
}

// Returns true once a daemon serves in `runtime`, and false once a new one may be started.
absl::StatusOr<bool> ReachRunning(const fs::path& data, const fs::path& runtime) {
  if (IsServing(runtime)) return true;
  KC_RETURN_IF_ERROR(MakeOwnDirectory(runtime));
  bool is_free = false;
  const bool over = AwaitWithProgress("Waiting for another daemon", kHandOverTimeout, [&] {
    is_free = !IsLocked(data) && !IsLocked(runtime / "lock");
    return is_free || IsServing(runtime) || LinkToRunning(data, runtime);
  });
  if (over) return !is_free;
  return absl::UnavailableError(
      fmt::format("{} is in use by a kerncached that does not listen in {}",
                  Printable(data.native()), Printable(runtime.native())));
}

// How a daemon that serves differs from the one that this process would start.
struct Mismatch {
  std::optional<RunningDaemon> daemon;  // Unset if it may not be replaced.
  std::vector<std::string> settings;
  bool has_lost_data = false;
  bool is_nicer = false;
  bool may_be_other_release = false;

  bool any() const {
    return !settings.empty() || has_lost_data || is_nicer || may_be_other_release;
  }
};

Mismatch Compare(const fs::path& data, const fs::path& runtime, Starter starter) {
  DaemonSettings wanted = WantedSettings();
  std::erase_if(wanted, [&](const auto& setting) {
    return starter != Starter::kJob &&
           (starter != Starter::kCommand || setting.first != kDaemonsShareVariable);
  });
  const auto daemon = RunningDaemon::Find(runtime / kGrpcSocket, absl::Milliseconds(100));
  if (absl::IsFailedPrecondition(daemon.status())) {  // It runs in another container.
    return {.settings = UnmetSettings(WorthKeeping(wanted), KeptSettings(data))};
  }
  if (!daemon.ok()) return {};
  Mismatch mismatch{.settings = UnmetSettings(wanted, SettingsOfProcess(daemon->pid))};
  if (daemon->data.empty()) return mismatch;
  std::error_code error;
  const bool has_our_data = fs::equivalent(daemon->data, data, error);
  // The path alone may be absent merely because it is another container's.
  mismatch.has_lost_data =
      !fs::exists(daemon->data / "FORMAT", error) &&
      fs::hard_link_count(fmt::format("/proc/{}/fd/2", daemon->pid), error) == 0;
  if (has_our_data || mismatch.has_lost_data || wanted.contains(kDataDirVariable)) {
    mismatch.daemon = *daemon;
    mismatch.is_nicer = starter == Starter::kJob && daemon->IsNicer();
    mismatch.may_be_other_release =
        starter != Starter::kPartOfRun && daemon->RunsOtherThan(DaemonBesideCommand());
  }
  return mismatch;
}

bool CallsForReplacement(const Mismatch& mismatch) {
  if (!mismatch.daemon || !mismatch.any()) return false;
  return mismatch.has_lost_data ||
         mismatch.daemon->IsIdle(
             /*and_of_other_release=*/mismatch.settings.empty() && !mismatch.is_nicer);
}

absl::Status CheckSettings(const Mismatch& mismatch) {
  if (mismatch.settings.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(fmt::format(
      "ignoring {}: your daemon runs with other settings, and {}",
      Printable(absl::StrJoin(mismatch.settings, ", ")),
      mismatch.daemon ? "other jobs are using it" : "was started by hand or in another place"));
}

// Call with the start lock held.
absl::Status StartOrReplace(const fs::path& data, const fs::path& runtime, Starter starter,
                            absl::Duration timeout) {
  const DaemonSettings wanted = WantedSettings();
  // A daemon with a smaller budget than the last one's would evict entries.
  DaemonSettings earlier = starter == Starter::kJob ? DaemonSettings() : KeptSettings(data);
  KC_ASSIGN_OR_RETURN(const bool is_running, ReachRunning(data, runtime));
  if (is_running) {
    const Mismatch mismatch = Compare(data, runtime, starter);
    if (!CallsForReplacement(mismatch)) return CheckSettings(mismatch);
    earlier = SettingsOfProcess(mismatch.daemon->pid);
    KC_RETURN_IF_ERROR(mismatch.daemon->Terminate(timeout));
  }
  const DaemonSettings settings = Inherit(wanted, std::move(earlier));
  const absl::Status status = Launch(data, runtime, settings, timeout);
  // The earlier settings may name a file that is gone, or need credentials that this process lacks.
  if (!absl::IsAborted(status) || !MayShare(settings) || MayShare(wanted)) return status;
  return Launch(data, runtime, WithoutRemote(settings), timeout);
}

// Imports each archive once for a data directory, so that it does not undo what jobs have stored.
absl::Status Preload(const std::string& archives, const fs::path& data,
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
    const fs::path marker = data / ("preloaded-" + Sha256Hex(identity).substr(0, 16));
    if (access(marker.c_str(), F_OK) == 0) continue;
    const absl::Status status = ImportAsOwn(path, options);
    if (status.ok()) std::ofstream(marker) << path << '\n';
    outcome.Update(status);
  }
  return WithContext(outcome, "KERNCACHE_PRELOAD");
}

absl::Status StartDaemon(Context& context) {
  const absl::Status status = EnsureDaemon(context.connection.options(), Starter::kJob);
  // One that serves with other settings is worth only a warning.
  if (!absl::IsFailedPrecondition(status)) KC_RETURN_IF_ERROR(status);
  const absl::Status reached = context.connection.Token().status();
  if (!reached.ok()) return status.ok() ? reached : status;
  if (!status.ok()) Warn(Message(status));
  return absl::OkStatus();
}

}  // namespace

absl::Status EnsureDaemon(const ClientOptions& options, Starter starter) {
  if (!options.endpoint.empty()) return absl::OkStatus();
  const fs::path runtime = OwnRuntimeDir();
  const std::string archives = Variable("KERNCACHE_PRELOAD");
  KC_ASSIGN_OR_RETURN(const Endpoint found, FindEndpoint(options));
  const fs::path serving = found.socket.parent_path();
  if (serving == kServiceRuntimeDir && Listens(serving / kLoginSocket)) return absl::OkStatus();
  const UserDataDir data = OwnDataDir();
  if (IsServing(serving) && (archives.empty() || serving != runtime) &&
      !Compare(data.path, serving, starter).any()) {
    return absl::OkStatus();
  }

  KC_RETURN_IF_ERROR(data.Create());
  const fs::path lock_path = data.path / kStartLockFile;
  const Descriptor lock(open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock.valid()) return FileError("write to", data.path);
  if (!AwaitWithProgress("Waiting for the daemon to start",
                         archives.empty() ? options.timeout : kPreloadTimeout,
                         [&] { return TryLock(lock); })) {
    return absl::UnavailableError("another process is still starting the daemon");
  }
  absl::Status status = StartOrReplace(data.path, runtime, starter, options.timeout);
  if (IsServing(runtime)) status.Update(Preload(archives, data.path, options));
  return status;
}

bool ExpectsOwnDaemon() {
  return OwnEndpointOfRun() || !Variable(kShareVariable).empty() ||
         access((OwnDataDir().path / kLogFile).c_str(), F_OK) == 0;
}

fs::path OwnSocket() {
  const fs::path runtime = OwnRuntimeDir();
  if (!IsServing(runtime)) LinkToRunning(OwnDataDir().path, runtime);
  return runtime / kGrpcSocket;
}

Command StartCommand() {
  Command command{
      "start", "Start your own daemon, unless one serves",
      "`run` does this by itself. The daemon takes its settings from variables such as\n"
      "KERNCACHED_MAX_SIZE, and ends after an idle hour. One of another release, or with other\n"
      "settings, is replaced if it has no client.",
      StartDaemon};
  command.restarts_own_daemon = false;
  return command;
}

}  // namespace kerncache::cli
