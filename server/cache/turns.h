#ifndef KERNCACHE_SERVER_CACHE_TURNS_H_
#define KERNCACHE_SERVER_CACHE_TURNS_H_

#include <deque>
#include <memory>
#include <string>

#include "absl/container/node_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace kerncache::cache {

// The kernel shares the cores among threads, not users. So only a few threads of each user may do
// heavy work at once, and the others wait in line. Thread-safe.
class Turns {
 private:
  struct Line {
    int working = 0;
    std::deque<absl::Notification*> waiting;
  };

 public:
  // Lasts until it is destroyed. Its holder should wait neither for a client nor for memory.
  class Turn {
   public:
    Turn(Turns* turns, const std::string& user);
    Turn(const Turn&) = delete;
    ~Turn();

   private:
    Turns& turns_;
    Line* line_;
  };

  explicit Turns(int per_user) : per_user_(per_user) {}

  Turn Take(const std::string& user) { return {this, user}; }
  int per_user() const { return per_user_; }

 private:
  const int per_user_;
  absl::Mutex mu_;
  absl::node_hash_map<std::string, Line> lines_ ABSL_GUARDED_BY(mu_);
};

// How many cores this process may run on.
int UsableCores();

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_TURNS_H_
