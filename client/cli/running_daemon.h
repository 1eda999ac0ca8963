// What can be learned of the user's daemon while it runs, and how to end it.

#ifndef KERNCACHE_CLIENT_CLI_RUNNING_DAEMON_H_
#define KERNCACHE_CLIENT_CLI_RUNNING_DAEMON_H_

#include <sys/types.h>

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/descriptor.h"

namespace kerncache::cli {

// Where the starter has a daemon write, in its data directory.
inline constexpr char kLogFile[] = "kerncached.log";

bool TryLock(const Descriptor& file);

// A daemon holds such a lock on its data directory, and on the file `lock` beside its sockets.
bool IsLocked(const std::filesystem::path& path);

struct RunningDaemon {
  // As FindOwnProcess. Makes no call, and so is cheap.
  static absl::StatusOr<RunningDaemon> Find(const std::filesystem::path& socket,
                                            absl::Duration timeout);

  // Whether it runs another file than `program`, and so may be of another release.
  bool RunsOtherThan(const std::filesystem::path& program) const;

  // Whether it has a lower priority than a daemon that this process would start.
  bool IsNicer() const;

  // Whether it has neither a client nor a tuning job and, if that is asked for, another version
  // than this command. False if it does not answer promptly. Call only while this process has one
  // thread.
  bool IsIdle(bool and_of_other_release) const;

  // Asks it to finish its calls and end, and waits for that.
  absl::Status Terminate(absl::Duration timeout) const;

  pid_t pid;
  std::filesystem::path socket;
  // Where its log is. Empty if it was started by hand, with flags that a replacement would lack.
  std::filesystem::path data;
};

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_RUNNING_DAEMON_H_
