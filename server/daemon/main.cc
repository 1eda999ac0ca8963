// kerncached: signals, systemd, and the life of a Daemon.

#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>

#include "absl/synchronization/mutex.h"
#include "common/status.h"
#include "common/version.h"
#include "server/daemon/daemon.h"
#include "server/daemon/flags.h"
#include "server/daemon/systemd.h"

namespace kerncache::daemon {
namespace {

// Returns the signals that the main thread is to wait for. Every later thread has them blocked.
sigset_t PrepareProcess() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);

  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  // Chunks pass between many short-lived threads. An arena for each would keep what they free.
  mallopt(M_ARENA_MAX, 8);

  // Debian's absl checks the order of locks, which makes every lock and unlock take one spinlock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return signals;
}

void Reload(Daemon& daemon, const Flags& flags) {
  NotifySystemd("RELOADING=1");
  const absl::StatusOr<Config> config = LoadConfig(flags.config_file, flags.settings);
  if (config.ok()) {
    daemon.Reload(*config);
    Log(LogLevel::kInfo, "reloaded the configuration");
  } else {
    Log(LogLevel::kError, "keeping the old configuration: {}", Message(config.status()));
  }
  NotifySystemd("READY=1");
}

absl::Status Serve(const Config& config, const Flags& flags) {
  const sigset_t signals = PrepareProcess();
  KC_ASSIGN_OR_RETURN(const std::unique_ptr<Daemon> daemon, Daemon::Start(config));
  Log(LogLevel::kInfo, "kerncached {} serves {} on the sockets in {}", kVersion, config.data_dir,
      config.runtime_dir);
  NotifySystemd("READY=1");

  const bool has_watchdog = HasWatchdog();
  constexpr timespec kTick = {.tv_sec = 1};
  for (int signal = 0; signal != SIGINT && signal != SIGTERM;
       signal = sigtimedwait(&signals, nullptr, &kTick)) {
    if (signal == SIGHUP) Reload(*daemon, flags);
    daemon->Tick();
    if (const std::string reason = daemon->ReasonToStop(); !reason.empty()) {
      Log(LogLevel::kInfo, "no longer needed: {}", reason);
      break;
    }
    if (has_watchdog) NotifySystemd("WATCHDOG=1");
  }
  NotifySystemd("STOPPING=1");
  Log(LogLevel::kInfo, "stopping");
  return absl::OkStatus();
}

absl::Status Run(const Flags& flags) {
  KC_ASSIGN_OR_RETURN(const Config config, LoadConfig(flags.config_file, flags.settings));
  if (flags.check_config) {
    std::fputs(DescribeConfig(config).c_str(), stdout);
    for (const std::string& text : config.policy.Warnings()) Log(LogLevel::kWarning, "{}", text);
    return absl::OkStatus();
  }
  return flags.repair ? RepairDataDir(config) : Serve(config, flags);
}

}  // namespace
}  // namespace kerncache::daemon

int main(int argc, char** argv) {
  using kerncache::daemon::kExitBadInput, kerncache::daemon::kExitFailure;
  const absl::Status status =
      kerncache::daemon::Run(kerncache::daemon::ParseFlagsOrExit(argc, argv));
  if (status.ok()) return 0;
  kerncache::WriteLog(kerncache::LogLevel::kError, kerncache::Message(status));
  return absl::IsInvalidArgument(status) ? kExitBadInput : kExitFailure;
}
