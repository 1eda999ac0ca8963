#ifndef KERNCACHE_SERVER_CACHE_BLOCKING_LEASE_H_
#define KERNCACHE_SERVER_CACHE_BLOCKING_LEASE_H_

#include <memory>

#include "absl/synchronization/notification.h"
#include "server/cache/cache.h"

namespace kerncache::cache {

// A lease for a value that the daemon makes itself, on a thread that can afford to wait.
class BlockingLease : private LeaseListener {
 public:
  BlockingLease(Cache& cache, const v1::Key& key, absl::Duration max_wait);

  // Returns false on a timeout. After true, either the value is stored or the caller should make
  // it.
  bool Await(absl::Duration timeout) const {
    return ticket_ == nullptr || decided_.WaitForNotificationWithTimeout(timeout);
  }

 private:
  void OnEvent(const v1::LeaseEvent& event) override;
  void OnEnd() override {}

  absl::Notification decided_;
  std::unique_ptr<Leases::Ticket> ticket_;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_BLOCKING_LEASE_H_
