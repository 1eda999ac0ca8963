#include "server/tuner/compiler.h"

#include <algorithm>
#include <utility>

#include "common/sha256.h"
#include "common/status.h"
#include "kernels/sources.h"
#include "server/tuner/child_process.h"

namespace kerncache::tuner {
namespace {

constexpr absl::Duration kIdleTime = absl::Seconds(20);
constexpr absl::Duration kCompileTime = absl::Minutes(2);

std::string NameOf(const Kernel& kernel) {
  return kernel.architecture + "-" + Sha256Hex(kernel.source);
}

absl::StatusOr<std::string> RunNvrtc(ChildProcess& nvrtc, const Kernel& kernel) {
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

NvrtcPool::NvrtcPool(int processes, std::string nvrtc_version)
    : nvrtc_version_(std::move(nvrtc_version)) {
  for (int i = 0; i < processes; ++i) threads_.emplace_back(&NvrtcPool::Work, this);
}

NvrtcPool::~NvrtcPool() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }
  for (std::thread& thread : threads_) thread.join();
}

bool NvrtcPool::ShouldWake() const {
  return stopping_ ||
         std::ranges::any_of(queues_, [](const Queue& queue) { return !queue.tasks.empty(); });
}

void NvrtcPool::Work() {
  ChildProcess nvrtc(kCompilerProgram, nvrtc_version_);
  while (true) {
    std::shared_ptr<Task> task;
    CubinStorage storage;
    {
      const absl::MutexLock lock(&mutex_);
      mutex_.AwaitWithTimeout(absl::Condition(this, &NvrtcPool::ShouldWake),
                              nvrtc.running() ? kIdleTime : absl::InfiniteDuration());
      if (stopping_) return;
      const auto queue =
          std::ranges::find_if(queues_, [](const Queue& each) { return !each.tasks.empty(); });
      if (queue != queues_.end()) {
        task = std::move(queue->tasks.front());
        queue->tasks.pop_front();
        if (std::exchange(task->begun, true)) continue;
        storage = queue->storage;
        queues_.splice(queues_.end(), queues_, queue);
      }
    }
    if (task == nullptr) {
      nvrtc.Stop();
      continue;
    }

    absl::StatusOr<std::string> cubin = RunNvrtc(nvrtc, task->kernel);
    if (cubin.ok()) storage.save(task->name, *cubin);
    task->promise.set_value(std::move(cubin));
    const absl::MutexLock lock(&mutex_);
    pending_.erase(task->name);
  }
}

Compiler::Compiler(NvrtcPool* pool, CubinStorage storage) : pool_(*pool) {
  const absl::MutexLock lock(&pool_.mutex_);
  queue_ = pool_.queues_.insert(pool_.queues_.begin(), {std::move(storage)});
}

Compiler::~Compiler() {
  const absl::MutexLock lock(&pool_.mutex_);
  pool_.queues_.erase(queue_);
  std::erase_if(pool_.pending_, [](const auto& named) {
    return !named.second->begun && named.second.use_count() == 1;
  });
}

std::optional<Cubin> Compiler::Find(const Kernel& kernel) {
  const std::string name = NameOf(kernel);
  {
    const absl::MutexLock lock(&pool_.mutex_);
    if (const auto pending = pool_.pending_.find(name); pending != pool_.pending_.end()) {
      return queue_->tasks.emplace_back(pending->second)->cubin;
    }
  }
  std::optional<std::string> stored = queue_->storage.load(name);
  if (!stored) return std::nullopt;
  std::promise<absl::StatusOr<std::string>> cubin;
  cubin.set_value(*std::move(stored));
  return cubin.get_future();
}

Cubin Compiler::Compile(const Kernel& kernel) {
  const std::shared_ptr<NvrtcPool::Task> task(new NvrtcPool::Task{NameOf(kernel), kernel});
  const absl::MutexLock lock(&pool_.mutex_);
  return queue_->tasks.emplace_back(pool_.pending_.emplace(task->name, task).first->second)->cubin;
}

}  // namespace kerncache::tuner
