#ifndef KERNCACHE_LEASE_H_
#define KERNCACHE_LEASE_H_

#include <memory>

namespace kerncache {

// The answer to Client::AcquireLease. A granted lease lasts until the value is put, Release() is
// called or this object is destroyed; a thread of its own keeps it alive meanwhile, and takes it
// again if the daemon restarts.
//
// Movable. Not thread-safe. May outlive its Client.
class Lease {
 public:
  enum class State {
    kGranted,   // Make the value and put it: others wait for that.
    kReady,     // The value is stored: get it.
    kDeclined,  // Make the value without a lease: the wait ran out, or would never have ended.
  };

  Lease(Lease&&) noexcept;
  Lease& operator=(Lease&&) noexcept;
  ~Lease();

  State state() const { return state_; }

  // Passes the lease to the next waiter. Does nothing unless it is held.
  void Release();

 private:
  friend class Client;
  class Holder;

  Lease(State state, std::unique_ptr<Holder> holder);

  State state_;
  std::unique_ptr<Holder> holder_;
};

}  // namespace kerncache

#endif  // KERNCACHE_LEASE_H_
