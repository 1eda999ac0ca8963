#include "server/tuner/compiler.h"

#include <utility>

#include "common/sha256.h"
#include "common/status.h"
#include "kernels/sources.h"
#include "server/tuner/child.h"

namespace kerncache::tuner {
namespace {

constexpr absl::Duration kIdleTime = absl::Seconds(20);
constexpr absl::Duration kCompileTime = absl::Minutes(2);

std::string NameOf(const Kernel& kernel) {
  return kernel.architecture + "-" + Sha256Hex(kernel.source);
}

absl::StatusOr<std::string> RunNvrtc(Child& nvrtc, const Kernel& kernel) {
  worker::Request request;
  worker::Compile& compile = *request.mutable_compile();
  compile.set_architecture(kernel.architecture);
  compile.set_source(kernel.source);
  for (const SourceFile& file : CudaSources()) (*compile.mutable_files())[file.name] = file.text;
  KC_ASSIGN_OR_RETURN(const worker::Response response,
                      nvrtc.Call(std::move(request), kCompileTime));
  return response.cubin();
}

}  // namespace

Compiler::Compiler(Storage storage, int processes, std::string nvrtc_version)
    : storage_(std::move(storage)), nvrtc_version_(std::move(nvrtc_version)) {
  for (int i = 0; i < processes; ++i) threads_.emplace_back(&Compiler::Work, this);
}

Compiler::~Compiler() {
  {
    absl::MutexLock lock(&mutex_);
    stopping_ = true;
    for (Task& task : queue_)
      task.cubin.set_value(absl::UnavailableError("the daemon is stopping"));
  }
  for (std::thread& thread : threads_) thread.join();
}

std::optional<Compiler::Cubin> Compiler::Find(const Kernel& kernel) {
  const std::string name = NameOf(kernel);
  {
    absl::MutexLock lock(&mutex_);
    if (const auto pending = pending_.find(name); pending != pending_.end()) return pending->second;
  }
  std::optional<std::string> stored = storage_.load(name);
  if (!stored) return std::nullopt;
  std::promise<absl::StatusOr<std::string>> cubin;
  cubin.set_value(*std::move(stored));
  return cubin.get_future();
}

Compiler::Cubin Compiler::Compile(const Kernel& kernel) {
  Task task = {.name = NameOf(kernel), .kernel = kernel};
  absl::MutexLock lock(&mutex_);
  const auto [pending, added] = pending_.emplace(task.name, task.cubin.get_future());
  if (added) queue_.push_back(std::move(task));
  return pending->second;
}

void Compiler::Work() {
  Child nvrtc(kCompilerProgram, nvrtc_version_);
  while (true) {
    std::optional<Task> task;
    {
      absl::MutexLock lock(&mutex_);
      mutex_.AwaitWithTimeout(absl::Condition(this, &Compiler::ShouldWake),
                              nvrtc.running() ? kIdleTime : absl::InfiniteDuration());
      if (stopping_) return;
      if (!queue_.empty()) {
        task = std::move(queue_.front());
        queue_.pop_front();
      }
    }
    if (!task) {
      nvrtc.Stop();
      continue;
    }

    absl::StatusOr<std::string> cubin = RunNvrtc(nvrtc, task->kernel);
    if (cubin.ok()) storage_.save(task->name, *cubin);
    task->cubin.set_value(std::move(cubin));
    absl::MutexLock lock(&mutex_);
    pending_.erase(task->name);
  }
}

}  // namespace kerncache::tuner
