#include "server/resp/user_thread_pool.h"

#include <algorithm>

namespace kerncache::resp {
namespace {

constexpr std::chrono::microseconds kSpinTime(50);

}  // namespace

int UserThreadPool::LoopCount() { return std::clamp(cache::UsableCores() / 2, 1, 8); }

// Waking a sleeping thread takes longer than serving a hit, so the loop spins briefly before it
// sleeps.
void UserThreadPool::Loop::Run() {
  using Clock = std::chrono::steady_clock;
  while (context.run_one() > 0) {
    for (Clock::time_point last_work = Clock::now(); Clock::now() - last_work < kSpinTime;) {
      if (context.poll() > 0) last_work = Clock::now();
    }
  }
}

UserThreadPool::~UserThreadPool() {
  for (Loop& loop : loops_) {
    loop.context.stop();
    loop.thread.join();
  }
  // The pools hand their connections back to the loops, which then destroy them.
  for (Pool& pool : pools_) {
    if (pool.threads) pool.threads->join();
  }
}

UserThreadPool::Executor UserThreadPool::NextLoop() {
  if (std::ssize(loops_) < std::min(connections + 1, LoopCount())) {
    return loops_.emplace_back().context.get_executor();
  }
  return loops_[next_loop_++ % loops_.size()].context.get_executor();
}

asio::thread_pool& UserThreadPool::WorkersFor(WorkKind work_kind) {
  const int index = static_cast<int>(work_kind) - 1;
  Pool& pool = pools_[index];
  std::call_once(pool.started, [&] {
    const int cores = std::max(cache::UsableCores(), 2);
    const int sizes[] = {std::min(cores, 4), 2, std::min(cores, 8), 16};
    pool.threads.emplace(sizes[index]);
  });
  return *pool.threads;
}

}  // namespace kerncache::resp
