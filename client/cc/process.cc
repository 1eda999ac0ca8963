#include "client/cc/process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "absl/strings/str_split.h"
#include "client/cc/files.h"
#include "client/cpp/local_files.h"
#include "common/descriptor.h"
#include "common/status.h"

namespace kerncache::cc {
namespace {

std::atomic<pid_t> running_child = 0;

void ForwardSignal(int signal) {
  if (const pid_t child = running_child; child != 0) {
    kill(child, signal);
  } else {
    std::signal(signal, SIG_DFL);
    raise(signal);
  }
}

void ForwardSignals() {
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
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

std::string ContentsOf(const Descriptor& file) {
  std::string text(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0), '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

}  // namespace

Words Environment() {
  Words variables;
  for (char** each = environ; *each != nullptr; ++each) variables.emplace_back(*each);
  return variables;
}

absl::StatusOr<ProcessResult> Capture(const Words& command, const Words& environment) {
  const Descriptor output(memfd_create("output", MFD_CLOEXEC));
  const Descriptor errors(memfd_create("errors", MFD_CLOEXEC));
  if (!output.valid() || !errors.valid()) return ErrnoError("memfd_create");

  ForwardSignals();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.get(), STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, command.front().c_str(), &actions, nullptr,
                                 Pointers(command).data(), Pointers(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return FileError("run", command.front(), error);

  running_child = child;
  int status = 0;
  const pid_t waited = TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  running_child = 0;
  if (waited != child) return ErrnoError("waitpid");
  return ProcessResult{status, ContentsOf(output), ContentsOf(errors)};
}

Words ProgramCandidates(const std::string& name, std::string_view search_path) {
  if (name.find('/') != name.npos) return {name};
  Words candidates;
  for (const absl::string_view directory : absl::StrSplit(AbslView(search_path), ':')) {
    candidates.push_back(Join(directory.empty() ? "." : StdView(directory), name));
    const std::optional<Stat> found = StatOf(candidates.back());
    if (found && S_ISREG(found->st_mode) && access(candidates.back().c_str(), X_OK) == 0) break;
  }
  return candidates;
}

}  // namespace kerncache::cc
