#include "server/cache/blocking_lease.h"

#include "common/time.h"

namespace kerncache::cache {

BlockingLease::BlockingLease(Cache& cache, const v1::Key& key, absl::Duration max_wait) {
  v1::LeaseRequest request;
  *request.mutable_lookup()->mutable_key() = key;
  *request.mutable_max_wait() = ToProto(max_wait);
  request.set_process("the daemon");
  auto ticket = cache.Lease(Caller::Daemon(), request, this);
  if (ticket.ok()) ticket_ = *std::move(ticket);
}

void BlockingLease::OnEvent(const v1::LeaseEvent& event) {
  if (event.state() != v1::LeaseEvent::WAITING && !decided_.HasBeenNotified()) decided_.Notify();
}

}  // namespace kerncache::cache
