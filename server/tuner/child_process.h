#ifndef KERNCACHE_SERVER_TUNER_CHILD_PROCESS_H_
#define KERNCACHE_SERVER_TUNER_CHILD_PROCESS_H_

#include <sys/types.h>

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/descriptor.h"
#include "server/tuner/worker.pb.h"

namespace kerncache::tuner {

inline constexpr char kCompilerProgram[] = "kerncache-nvrtc";
inline constexpr char kGpuProgram[] = "kerncache-gpu";

// A program that lies beside this one and speaks worker.proto. It is started by the first call, and
// again by the first call after it was stopped. Not thread-safe.
class ChildProcess {
 public:
  // No child that is started from now on gets the daemon's CUDA_VISIBLE_DEVICES.
  static void LeaveOutVisibleGpus();

  // With a `version`, the program refuses to work with another version of its library.
  explicit ChildProcess(std::string program, std::string version = "")
      : program_(std::move(program)), version_(std::move(version)) {}
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { Stop(); }

  // Returns the child's own error, or INTERNAL if it hung, died or is unfit for use. After INTERNAL
  // it is no longer running.
  absl::StatusOr<worker::Response> Call(worker::Request request, absl::Duration timeout);

  bool running() const { return pid_ != 0; }

  // Kills the process, and returns how it ended, with the end of its output.
  std::string Stop();

 private:
  absl::Status Start();

  const std::string program_;
  const std::string version_;
  pid_t pid_ = 0;
  Descriptor socket_;
  Descriptor output_;  // A file in memory that takes whatever the child prints.
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_CHILD_PROCESS_H_
