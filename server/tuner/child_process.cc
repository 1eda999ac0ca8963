#include "server/tuner/child_process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "common/text.h"
#include "common/units.h"
#include "fmt/core.h"
#include "server/tuner/channel.h"

namespace kerncache::tuner {
namespace {

std::atomic<bool> children_see_all_gpus = false;

// Leaves out what is for the daemon alone, the bucket's credentials and systemd's socket, and what
// would change the baseline's arithmetic, which each problem states for itself.
std::vector<char*> Environment() {
  constexpr std::string_view kLeftOut[] = {
      "AWS_", "NOTIFY_SOCKET=", "NVIDIA_TF32_OVERRIDE=", "CUBLAS_EMULATE_"};
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto is_prefix = [&](std::string_view prefix) { return text.starts_with(prefix); };
    if (children_see_all_gpus && is_prefix("CUDA_VISIBLE_DEVICES=")) continue;
    if (std::ranges::none_of(kLeftOut, is_prefix)) kept.push_back(*entry);
  }
  kept.push_back(nullptr);
  return kept;
}

// Returns 0 or an errno. The child inherits no blocked signal, and closes all other descriptors.
int Spawn(std::string path, int input, int output, pid_t& pid) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  char* arguments[] = {path.data(), nullptr};
  const int error =
      posix_spawn(&pid, path.c_str(), &actions, &attributes, arguments, Environment().data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

std::string Tail(int file) {
  std::string text(500, '\0');
  const off_t start =
      std::max<off_t>(0, lseek(file, 0, SEEK_END) - static_cast<off_t>(text.size()));
  text.resize(std::max<ssize_t>(0, pread(file, text.data(), text.size(), start)));
  absl::StripAsciiWhitespace(&text);
  return Printable(text);
}

}  // namespace

void ChildProcess::LeaveOutVisibleGpus() { children_see_all_gpus = true; }

absl::Status ChildProcess::Start() {
  std::error_code ignored;
  const std::string path =
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename(program_);
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
    return ErrnoError("socketpair");
  socket_ = Descriptor(sockets[0]);
  const Descriptor theirs(sockets[1]);
  output_ = Descriptor(memfd_create("output", MFD_CLOEXEC));
  const int error = output_.valid() ? Spawn(path, theirs.get(), output_.get(), pid_) : errno;
  if (error == 0) return absl::OkStatus();

  pid_ = 0;
  return absl::FailedPreconditionError(
      fmt::format("cannot run {}: {}{}", path, std::strerror(error),
                  error == ENOENT ? " (it is built only where CUDA's headers are installed)" : ""));
}

std::string ChildProcess::Stop() {
  if (!running()) return "";
  kill(pid_, SIGKILL);
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
  const std::string output = Tail(output_.get());
  pid_ = 0;
  return fmt::format("{} ended with {} {}{}{}", program_, WIFEXITED(status) ? "status" : "signal",
                     WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status),
                     output.empty() ? "" : ": ", output);
}

absl::StatusOr<worker::Response> ChildProcess::Call(worker::Request request,
                                                    absl::Duration timeout) {
  if (!running()) KC_RETURN_IF_ERROR(Start());
  const absl::Time deadline = absl::Now() + timeout;
  request.set_timeout_seconds(absl::ToInt64Seconds(timeout) + 5);
  request.set_version(version_);
  worker::Response response;
  absl::Status status = SendMessage(socket_.get(), request, deadline);
  if (status.ok()) status = ReceiveMessage(socket_.get(), response, deadline);
  if (!status.ok()) {
    const std::string ending = Stop();
    return absl::InternalError(
        absl::IsDeadlineExceeded(status)
            ? fmt::format("{} hung for {}", program_, kerncache::FormatDuration(timeout))
            : ending);
  }

  status = absl::Status(static_cast<absl::StatusCode>(response.code()), response.message());
  if (absl::IsInternal(status)) Stop();
  KC_RETURN_IF_ERROR(status);
  return response;
}

}  // namespace kerncache::tuner
