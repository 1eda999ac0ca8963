#include "client/cli/subprocess.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "absl/time/clock.h"
#include "client/cli/output.h"
#include "client/cpp/local_files.h"
#include "common/descriptor.h"
#include "common/status.h"
#include "common/text.h"
#include "common/units.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

std::string Contents(const Descriptor& file) {
  std::string text(64 * kKiB, '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

std::vector<char*> Argv(const std::vector<std::string>& words) {
  std::vector<char*> argv;
  for (const std::string& word : words) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  return argv;
}

absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& words, const Descriptor& output,
                            const Descriptor& errors) {
  std::vector<char*> argv = Argv(words);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.get(), STDERR_FILENO);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, argv.front(), &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run " + Quote(words.front()));
  return pid;
}

// The kernel still holds the process to its cpuset, and lets only some users lower their niceness.
void ResetScheduling() {
  const std::vector<unsigned char> every_cpu(1024, 0xFF);
  syscall(SYS_sched_setaffinity, 0, every_cpu.size(), every_cpu.data());
  const sched_param ordinary{};
  sched_setscheduler(0, SCHED_OTHER, &ordinary);
  setpriority(PRIO_PROCESS, 0, 0);
  constexpr int kOfProcess = 1, kNoClass = 0;
  syscall(SYS_ioprio_set, kOfProcess, 0, kNoClass);
  for (const auto resource : {RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
}

}  // namespace

absl::StatusOr<Outcome> RunProgram(const std::vector<std::string>& words, absl::Duration timeout) {
  // Unlike pipes, files in memory need no draining while the program runs.
  const Descriptor output(memfd_create("output", MFD_CLOEXEC));
  const Descriptor errors(memfd_create("errors", MFD_CLOEXEC));
  if (!output.valid() || !errors.valid()) return ErrnoError("memfd_create");
  KC_ASSIGN_OR_RETURN(const pid_t pid, Spawn(words, output, errors));

  const absl::Time deadline = absl::Now() + timeout;
  int status = 0;
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (absl::Now() > deadline) {
      kill(pid, SIGKILL);  // Not awaited: it may be stuck in a driver.
      return absl::DeadlineExceededError(fmt::format(
          "{} did not finish in {}", Quote(words.front()), kerncache::FormatDuration(timeout)));
    }
    absl::SleepFor(absl::Milliseconds(5));
  }
  return Outcome{status == 0, Contents(output), Contents(errors)};
}

absl::StatusOr<pid_t> StartDetached(const std::vector<std::string>& words,
                                    const std::filesystem::path& log,
                                    absl::FunctionRef<void()> prepare) {
  // Not closed on exec: it may have the number of a standard stream that this process lacks.
  const Descriptor output(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600));
  if (!output.valid()) return FileError("write", log);
  const pid_t pid = fork();
  if (pid < 0) return ErrnoError("cannot start a process");
  if (pid > 0) return pid;

  prepare();
  setsid();
  ResetScheduling();
  dup2(output.get(), STDOUT_FILENO);
  dup2(output.get(), STDERR_FILENO);
  close(STDIN_FILENO);
  open("/dev/null", O_RDONLY);
  std::error_code ignored;
  for (const std::filesystem::path& each :
       std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    if (const int fd = std::stoi(each.filename()); fd > STDERR_FILENO) {
      fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
  }
  std::signal(SIGCHLD, SIG_DFL);
  std::filesystem::current_path("/", ignored);
  ExecProgram(words);
}

void ExecProgram(const std::vector<std::string>& words) {
  std::vector<char*> argv = Argv(words);
  execvp(argv.front(), argv.data());
  const int error = errno;
  Warn(Message(FileError("run", words.front(), error)));
  _exit(error == ENOENT ? 127 : 126);
}

int RunInStead(const std::vector<std::string>& words) {
  // The signals of job control are left to stop this process too, as the shell expects.
  sigset_t awaited, original;
  sigfillset(&awaited);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&awaited, signal);
  sigprocmask(SIG_BLOCK, &awaited, &original);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = getpid(), child = fork();
  if (child <= 0) {  // If there can be no child, the program still runs.
    if (child == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() != parent) _exit(1);
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    ExecProgram(words);
  }
  for (siginfo_t info{};;) {
    const int signal = sigwaitinfo(&awaited, &info);
    // A terminal signals the child by itself, except that only a session's leader hears a hang-up.
    if (signal > 0 && signal != SIGCHLD &&
        (info.si_code != SI_KERNEL || (signal == SIGHUP && getsid(0) == parent))) {
      kill(child, signal);
    }
    // As a container's first process, this one also inherits all orphans.
    for (int status = 0, ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended != child) continue;
      // Signals that have come so far were meant for the child.
      constexpr timespec kNow{};
      while (sigtimedwait(&awaited, nullptr, &kNow) > 0) continue;
      sigprocmask(SIG_SETMASK, &original, nullptr);
      return status;
    }
  }
}

void ExitLike(int status) {
  if (!WIFSIGNALED(status)) _exit(WEXITSTATUS(status));
  prctl(PR_SET_DUMPABLE, 0);  // Its core dump would replace the child's.
  std::signal(WTERMSIG(status), SIG_DFL);
  raise(WTERMSIG(status));
  _exit(128 + WTERMSIG(status));
}

std::filesystem::path OwnProgram() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

}  // namespace kerncache::cli
