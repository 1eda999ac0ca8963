// The tracer is a process of its own. A compiler's script may leave a server running, whose calls
// would fail without a tracer, and the wrapper must not wait for that.

#include "client/cc/tracer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "client/cc/capture.h"
#include "client/cc/files.h"
#include "client/cc/report_getenv.h"
#include "client/cc/system_calls.h"
#include "client/cpp/settings.h"
#include "common/descriptor.h"
#include "common/status.h"
#include "fmt/core.h"

// The library that is made of report_getenv.c.
asm(".pushsection .rodata\n"
    "kerncache_library_start: .incbin \"" KERNCACHE_GETENV_LIBRARY
    "\"\n"
    "kerncache_library_end:\n"
    ".popsection");
extern "C" const char kerncache_library_start[], kerncache_library_end[];

namespace kerncache::cc {
namespace {

constexpr int kOptions = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                         PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;

// In the wrapper this is the tracer, and in the tracer it is the command.
std::atomic<pid_t> running_child = 0;
std::atomic<int> passed_on_signal = 0;

void ForwardSignal(int signal) {
  if (const pid_t child = running_child; child != 0) {
    passed_on_signal = signal;
    kill(child, signal);
  } else {
    std::signal(signal, SIG_DFL);
    raise(signal);
  }
}

void ForwardSignals() {
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    if (std::signal(signal, ForwardSignal) == SIG_IGN)
      std::signal(signal, SIG_IGN);  // As under nohup.
  }
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, there would be no status to wait for.
}

std::vector<char*> Pointers(const Words& words) {
  std::vector<char*> pointers;
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// Follows a traced process and its descendants.
class Tracer {
 public:
  explicit Tracer(pid_t root) : root_(root) {
    threads_[root] = {};
    std::error_code ignored;
    directory_ = std::filesystem::current_path(ignored);
  }

  Trace FollowUntilRootEnds() {
    while (threads_.contains(root_) && Step()) {
    }
    trace_.set_has_survivors(!threads_.empty());
    return trace_;
  }

  void FollowSurvivors() {
    is_recording_ = false;
    while (Step()) {
    }
  }

 private:
  struct Thread {
    int program = -1;
    // It becomes the thread's program if the exec succeeds.
    Trace::Program next;
  };

  // Returns false if no process is left.
  bool Step() {
    int status = 0;
    const pid_t id = TEMP_FAILURE_RETRY(waitpid(-1, &status, __WALL));
    if (id < 0) return false;
    if (!WIFSTOPPED(status)) {
      if (id == root_) trace_.set_status(status);
      threads_.erase(id);
      return true;
    }
    if (is_recording_ && !threads_.contains(id)) {
      unannounced_.insert(id);
      return true;
    }
    const int event = status >> 16;
    if (is_recording_) Record(id, event);
    ptrace(PTRACE_CONT, id, nullptr, event == 0 ? WSTOPSIG(status) : 0);
    return true;
  }

  void Record(pid_t id, int event) {
    if (event == PTRACE_EVENT_SECCOMP) {
      if (const auto call = ReadSystemCall(id)) RecordCall(id, *call);
      return;
    }
    unsigned long message = 0;
    if (event == 0 || event == PTRACE_EVENT_STOP) return;
    if (ptrace(PTRACE_GETEVENTMSG, id, nullptr, &message) != 0) return;
    const auto other = static_cast<pid_t>(message);
    if (event == PTRACE_EVENT_EXEC) {  // `other` is the thread that made the call.
      *trace_.add_programs() = std::move(threads_[other].next);
      threads_.erase(other);
      threads_[id] = {trace_.programs_size() - 1};
    } else {
      const int program = threads_[id].program;
      threads_[other] = {program};
      if (unannounced_.erase(other) > 0) ptrace(PTRACE_CONT, other, nullptr, 0);
    }
  }

  void RecordCall(pid_t id, const SystemCall& call) {
    using Action = SystemCall::Action;
    Thread& thread = threads_[id];
    if (call.action == Action::kChangeDirectory) {
      has_moved_ = true;
    } else if (call.action == Action::kExecute) {
      thread.next.set_path(PathOf(id, call));
      thread.next.mutable_arguments()->Assign(call.arguments.begin(), call.arguments.end());
      thread.next.set_parent(thread.program);
    } else if (thread.program >= 0 && !call.path.empty()) {
      RecordAccess(thread.program, PathOf(id, call),
                   call.action == Action::kTest   ? Trace::Access::TEST
                   : call.action == Action::kRead ? Trace::Access::READ
                                                  : Trace::Access::WRITE);
    }
  }

  void RecordAccess(int index, const std::string& path, Trace::Access::Mode mode) {
    if (!seen_.emplace(index, mode, path).second) return;
    Trace::Program& program = *trace_.mutable_programs(index);
    if (path == KERNCACHE_GETENV_PATH) {
      program.set_reports_variables(true);
    } else if (path.starts_with(KERNCACHE_GETENV_PATH)) {
      program.add_variables(path.substr(std::strlen(KERNCACHE_GETENV_PATH)));
    } else {
      Trace::Access& access = *program.add_accesses();
      access.set_path(path);
      access.set_mode(mode);
      if (const std::optional<Stat> stat = StatOf(path)) access.set_inode(stat->st_ino);
    }
  }

  std::string PathOf(pid_t id, const SystemCall& call) const {
    const bool is_in_own = call.directory == AT_FDCWD;
    if (call.path.starts_with('/') || (is_in_own && !has_moved_)) return call.path;
    std::error_code ignored;
    const std::string directory =
        std::filesystem::read_symlink(is_in_own ? fmt::format("/proc/{}/cwd", id)
                                                : fmt::format("/proc/{}/fd/{}", id, call.directory),
                                      ignored);
    return directory == directory_ ? call.path : Join(directory, call.path);
  }

  const pid_t root_;
  std::string directory_;
  // Whether any process may have left that directory.
  bool has_moved_ = false;
  bool is_recording_ = true;
  absl::flat_hash_map<pid_t, Thread> threads_;
  // A new thread can stop before its parent has told of it. It then waits for that.
  absl::flat_hash_set<pid_t> unannounced_;
  absl::flat_hash_set<std::tuple<int, int, std::string>> seen_;
  Trace trace_;
};

// Returns a child of this process that has begun to run `command`, and is traced.
absl::StatusOr<pid_t> Start(const Words& command, const Words& environment, int output,
                            int errors) {
  int go[2];
  int ready[2];
  if (pipe2(go, O_CLOEXEC) != 0 || pipe2(ready, O_CLOEXEC) != 0) return ErrnoError("pipe");
  const pid_t child = fork();
  if (child < 0) return ErrnoError("fork");
  char byte = 0;
  if (child == 0) {
    close(go[1]);
    if (TEMP_FAILURE_RETRY(read(go[0], &byte, 1)) == 1 && StopAtPathCalls() &&
        dup2(output, STDOUT_FILENO) >= 0 && dup2(errors, STDERR_FILENO) >= 0 &&
        WriteAll(ready[1], "+")) {
      execvpe(command.front().c_str(), Pointers(command).data(), Pointers(environment).data());
    }
    _exit(127);
  }
  running_child = child;
  close(ready[1]);
  absl::Status status;
  if (ptrace(PTRACE_SEIZE, child, nullptr, kOptions) != 0) {
    status = ErrnoError("ptrace");
  } else if (!WriteAll(go[1], "+") || TEMP_FAILURE_RETRY(read(ready[0], &byte, 1)) != 1) {
    status = absl::UnavailableError("seccomp is not available");
  }
  if (status.ok()) return child;
  kill(child, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  return status;
}

// The daemon ends the wrapper's lease, and a build tool its wait, once all copies of a descriptor
// are closed.
void CloseAllBut(int first, int second) {
  std::vector<int> all;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    all.push_back(std::stoi(entry.path().filename()));
  }
  for (const int each : all) {
    if (each != first && each != second) close(each);
  }
}

// The tracing process. It writes a Trace to `result`.
[[noreturn]] void BeTracer(const Words& command, Words environment, int output, int errors,
                           int result) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // Killing the wrapper kills the compiler.
  const int library = memfd_create("report_getenv", MFD_CLOEXEC);
  WriteAll(library, {kerncache_library_start, kerncache_library_end});
  std::erase_if(environment, [](const auto& each) { return each.starts_with("LD_PRELOAD="); });
  environment.push_back(
      fmt::format("LD_PRELOAD={} /proc/{}/fd/{}", Variable("LD_PRELOAD"), getpid(), library));

  const absl::StatusOr<pid_t> child = Start(command, environment, output, errors);
  if (!child.ok()) {
    Trace trace;
    trace.set_error(std::string(Message(child.status())));
    WriteAll(result, trace.SerializeAsString());
    _exit(0);
  }
  CloseAllBut(library, result);
  Tracer tracer(*child);
  const Trace trace = tracer.FollowUntilRootEnds();
  running_child = 0;
  prctl(PR_SET_PDEATHSIG, 0);
  WriteAll(result, trace.SerializeAsString());
  close(result);
  tracer.FollowSurvivors();
  _exit(0);
}

}  // namespace

int PassedOnSignal() { return passed_on_signal; }

absl::StatusOr<TracedRun> RunTraced(const Words& command, Words environment, bool keeps_terminal) {
  if (PassedOnSignal() != 0) return absl::CancelledError("it was interrupted");
  KC_ASSIGN_OR_RETURN(Capture output, Capture::InFile());
  KC_ASSIGN_OR_RETURN(Capture errors, keeps_terminal && isatty(STDERR_FILENO) != 0
                                          ? Capture::InTerminalLike(STDERR_FILENO)
                                          : Capture::InFile());
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return ErrnoError("pipe");
  const Descriptor result(ends[0]);

  ForwardSignals();
  const pid_t tracer = fork();
  if (tracer == 0) BeTracer(command, std::move(environment), output.sink(), errors.sink(), ends[1]);
  close(ends[1]);
  if (tracer < 0) return ErrnoError("fork");

  running_child = tracer;
  TracedRun run;
  errors.CollectUntilReadable(result.get());
  const bool is_whole = run.trace.ParseFromFileDescriptor(result.get());
  running_child = 0;
  if (!run.trace.has_survivors()) TEMP_FAILURE_RETRY(waitpid(tracer, nullptr, 0));
  if (!run.trace.error().empty()) {
    return absl::UnavailableError("the compiler cannot be traced: " + run.trace.error());
  }
  if (!is_whole || run.trace.programs().empty()) {
    return absl::UnavailableError("the compiler did not run");
  }
  run.standard_output = output.Take();
  run.standard_error = errors.Take();
  return run;
}

}  // namespace kerncache::cc
