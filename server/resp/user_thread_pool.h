// The threads that serve one user's connections. With threads of their own, users cannot queue up
// in front of each other, and the kernel shares the cores among them.

#ifndef KERNCACHE_SERVER_RESP_USER_THREAD_POOL_H_
#define KERNCACHE_SERVER_RESP_USER_THREAD_POOL_H_

#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "asio/executor_work_guard.hpp"
#include "asio/io_context.hpp"
#include "asio/thread_pool.hpp"
#include "server/resp/session.h"

namespace kerncache::resp {

// Threads start when they are first needed. Thread-safe, apart from NextLoop.
class UserThreadPool {
 public:
  using Executor = asio::io_context::executor_type;

  // Half of the cores, since the clients need the others.
  static int LoopCount();

  // Destroys the connections that are left.
  ~UserThreadPool();

  // Throws std::system_error if a loop cannot be started.
  Executor NextLoop();
  asio::thread_pool& WorkersFor(WorkKind work_kind);

  std::atomic<int> connections = 0;

 private:
  struct Loop {
    void Run();

    asio::io_context context{1};
    asio::executor_work_guard<Executor> keep_running = asio::make_work_guard(context);
    std::thread thread{&Loop::Run, this};
  };

  struct Pool {
    std::once_flag started;
    std::optional<asio::thread_pool> threads;
  };

  std::array<Pool, 4> pools_;  // In the order of `WorkKind`, without kNone.
  std::deque<Loop> loops_;
  size_t next_loop_ = 0;
};

}  // namespace kerncache::resp

#endif  // KERNCACHE_SERVER_RESP_USER_THREAD_POOL_H_
