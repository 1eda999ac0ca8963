#include "server/remote/s3/credentials.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/ascii.h"
#include "common/descriptor.h"
#include "common/log.h"
#include "common/status.h"
#include "common/time.h"
#include "common/units.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"

namespace kerncache::remote {
namespace {

constexpr absl::Duration kCommandTimeout = absl::Minutes(1);
constexpr absl::Duration kLeastPause = absl::Seconds(1);
constexpr absl::Duration kPauseAfterRefusal = absl::Seconds(5);

struct Issued {
  Credentials credentials;
  absl::Time expiry = absl::InfiniteFuture();
};

// Returns what a shell command prints. Its standard error goes to the daemon's log.
absl::StatusOr<std::string> OutputOf(const std::string& command, const std::atomic<bool>& closing) {
  const Descriptor output(memfd_create("credentials", MFD_CLOEXEC));
  if (!output.valid()) return ErrnoError("memfd_create");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  // It gets a process group, so that all of it can be killed, and none of the daemon's signal
  // state.
  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const char* words[] = {"/bin/sh", "-c", command.c_str(), nullptr};
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, words[0], &actions, &attributes, const_cast<char**>(words), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run /bin/sh");

  const absl::Time deadline = SteadyNow() + kCommandTimeout;
  int status = 0;
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (closing || SteadyNow() > deadline) kill(-pid, SIGKILL);
    absl::SleepFor(absl::Milliseconds(10));
  }
  if (WIFSIGNALED(status)) return absl::UnavailableError("it was killed, or took over a minute");
  if (status != 0) {
    return absl::UnavailableError(fmt::format("it exits with {}", WEXITSTATUS(status)));
  }
  std::string text(64 * kKiB, '\0');
  text.resize(std::max<ssize_t>(pread(output.get(), text.data(), text.size(), 0), 0));
  return text;
}

// No error quotes the text, which may hold secrets.
absl::StatusOr<Issued> ParseIssued(const std::string& json) {
  google::protobuf::Struct object;
  if (!google::protobuf::util::JsonStringToMessage(json, &object).ok()) {
    return absl::InvalidArgumentError("it does not print a JSON object");
  }
  auto& fields = *object.mutable_fields();
  if (fields["Version"].number_value() != 1) {
    return absl::InvalidArgumentError("its JSON lacks \"Version\": 1");
  }
  Issued issued{{fields["AccessKeyId"].string_value(), fields["SecretAccessKey"].string_value(),
                 fields["SessionToken"].string_value()}};
  const auto& [id, key, token] = issued.credentials;
  if (id.empty() || key.empty()) {
    return absl::InvalidArgumentError("its JSON lacks AccessKeyId or SecretAccessKey");
  }
  if (std::ranges::any_of(id + token, absl::ascii_iscntrl)) {  // These go into headers.
    return absl::InvalidArgumentError("its AccessKeyId or SessionToken has a control character");
  }
  const google::protobuf::Value& expiry = fields["Expiration"];
  if (expiry.ByteSizeLong() > 0 && !expiry.has_null_value() &&
      !absl::ParseTime(absl::RFC3339_full, expiry.string_value(), &issued.expiry, nullptr)) {
    return absl::InvalidArgumentError("its Expiration is not a time like 2030-01-31T12:00:00Z");
  }
  return issued;
}

absl::StatusOr<Issued> Issue(const std::string& command, const std::atomic<bool>& closing) {
  KC_ASSIGN_OR_RETURN(const std::string json, OutputOf(command, closing));
  return ParseIssued(json);
}

}  // namespace

CredentialSource::CredentialSource(const Options& options) {
  Configure(options);
  renewer_ = std::jthread([this] { RenewUntilClosed(); });
}

CredentialSource::~CredentialSource() {
  const absl::MutexLock lock(&mu_);
  closing_ = true;
  changed_.Signal();
}

void CredentialSource::Configure(const Options& options) {
  const absl::MutexLock lock(&mu_);
  command_ = options.credential_process;
  if (command_.empty()) current_ = options.credentials;
  next_run_ = absl::InfinitePast();
  changed_.Signal();
}

absl::StatusOr<Credentials> CredentialSource::Get(absl::Duration timeout) const {
  const auto has_answer = [this] {
    mu_.AssertHeld();
    return !absl::IsUnknown(current_.status());
  };
  const absl::MutexLock lock(&mu_);
  if (mu_.AwaitWithTimeout(absl::Condition(&has_answer), timeout)) return current_;
  return absl::UnavailableError("s3.credential_process has yet to answer");
}

void CredentialSource::NoteRefusal() {
  const absl::MutexLock lock(&mu_);
  next_run_ = std::min(next_run_, last_run_ + kPauseAfterRefusal);
  changed_.Signal();
}

void CredentialSource::RenewUntilClosed() {
  const absl::MutexLock lock(&mu_);
  for (int failures = 0; !closing_;) {
    const absl::Time due = command_.empty() ? absl::InfiniteFuture() : next_run_;
    if (due > SteadyNow()) {
      changed_.WaitWithTimeout(&mu_, due - SteadyNow());
      continue;
    }
    const std::string command = command_;
    mu_.Unlock();
    const absl::StatusOr<Issued> issued = Issue(command, closing_);
    mu_.Lock();
    if (command != command_ || closing_) continue;
    last_run_ = SteadyNow();
    if (issued.ok()) {
      failures = 0;
      current_ = issued->credentials;
      // Halfway to the expiry, which leaves time for failures and for a clock that is behind.
      next_run_ = last_run_ + std::max((issued->expiry - absl::Now()) / 2, kLeastPause);
      continue;
    }
    const std::string failure = fmt::format("s3.credential_process: {}", Message(issued.status()));
    if (failures == 0) Log(LogLevel::kWarning, "{}", failure);
    if (!current_.ok()) current_ = absl::UnavailableError(failure);
    next_run_ = last_run_ + kLeastPause * (1 << std::min(failures++, 5));
  }
}

}  // namespace kerncache::remote
