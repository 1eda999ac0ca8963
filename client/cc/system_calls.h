// The system calls that name a path: stopping a process at them, and reading their arguments.

#ifndef KERNCACHE_CLIENT_CC_SYSTEM_CALLS_H_
#define KERNCACHE_CLIENT_CC_SYSTEM_CALLS_H_

#include <sys/types.h>

#include <optional>
#include <string>

#include "client/cc/process.h"

namespace kerncache::cc {

struct SystemCall {
  enum class Action { kTest, kRead, kWrite, kExecute, kChangeDirectory };

  Action action;
  // The descriptor to which `path` is relative, or AT_FDCWD.
  int directory;
  std::string path;
  // For kExecute.
  Words arguments;
};

// Has the kernel stop this process and its descendants at those calls, for their tracer. Without a
// tracer the calls fail. Returns false, with errno set, if the kernel refuses.
bool StopAtPathCalls();

// The call at which a traced thread has so stopped. Returns nothing if it has been killed since.
std::optional<SystemCall> ReadSystemCall(pid_t thread);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_SYSTEM_CALLS_H_
