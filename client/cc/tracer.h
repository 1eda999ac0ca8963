// Running a compiler, and seeing which programs it runs and which paths and variables they use.

#ifndef KERNCACHE_CLIENT_CC_TRACER_H_
#define KERNCACHE_CLIENT_CC_TRACER_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cc/process.h"
#include "client/cc/trace.pb.h"

namespace kerncache::cc {

struct TracedRun {
  Trace trace;
  std::string standard_output;
  std::string standard_error;
};

// Runs a program to its end, and passes on any signal that asks this process to stop. It takes
// ptrace and seccomp, but no privilege. An error means that the program has not been run. With
// `keeps_terminal`, its standard error is a terminal if this process's is.
absl::StatusOr<TracedRun> RunTraced(const Words& command, Words environment,
                                    bool keeps_terminal = false);

// The signal that RunTraced has passed on, or 0. This process should then end by it too.
int PassedOnSignal();

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_TRACER_H_
