// Per-user limits on connections, calls, uploads, leases and memory.

#ifndef KERNCACHE_SERVER_CACHE_LIMITS_ADMISSION_H_
#define KERNCACHE_SERVER_CACHE_LIMITS_ADMISSION_H_

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/units.h"
#include "server/cache/access.h"
#include "server/cache/limits/fair_shares.h"
#include "server/cache/limits/per_user_semaphore.h"

namespace kerncache::cache {

enum class Resource { kConnection, kCall, kUpload, kLease };

// For each caller, in the order of `Resource`.
using Limits = std::array<int64_t, 4>;
inline constexpr Limits kDefaultLimits = {2048, 1024, 512, 4096};
inline constexpr const char* kLimitNames[] = {"connections", "calls", "uploads", "leases"};

// The memory that one unit of each resource takes, including buffers of up to kSmallMessageSize.
inline constexpr uint64_t kResourceMemory[] = {32 * kKiB, 64 * kKiB, 0, 16 * kKiB};
inline constexpr uint64_t kSmallMessageSize = 16 * kKiB;

// A user has two accounts in the memory budget. Connections, calls, leases and their messages are
// already allocated when they are charged, so past kOpenLimit they are refused. Buffers are charged
// before they are allocated, so past kBufferLimit they wait.
inline constexpr FairShares::Limit kOpenLimit = {1.0, kMiB};
inline constexpr FairShares::Limit kBufferLimit = {0.5, 4 * kMiB};

// The buffer memory to transfer a value: one piece in its wire form, one in its stored form, and a
// copy of each.
uint64_t BuffersFor(uint64_t value_size);

// Resizes a charge of buffers. Waits for up to a minute, unless `cancelled` returns true.
absl::Status AwaitBuffers(Charge& charge, uint64_t size, absl::FunctionRef<bool()> cancelled);

// Thread-safe.
class Admission {
 private:
  struct Account {
    std::atomic<uint64_t> requests = 0;
    std::array<std::atomic<int64_t>, 4> held{};
  };

 public:
  // One unit of a resource, given back when destroyed. Must not outlive its Admission.
  class Permit {
   public:
    void CountRequests(uint64_t count) const { account_->requests += count; }

    // Charges memory until ReleaseMemory, or until the permit is destroyed. Never waits.
    absl::Status ChargeMemory(uint64_t bytes);
    void ReleaseMemory(uint64_t bytes) { memory_.Shrink(memory_.size() - bytes); }

    // Releases the unit of the resource. The memory stays charged.
    void Finish() { held_.reset(); }

   private:
    friend class Admission;

    struct Decrement {
      void operator()(std::atomic<int64_t>* held) const { --*held; }
    };

    Account* account_ = nullptr;
    std::unique_ptr<std::atomic<int64_t>, Decrement> held_;
    Charge memory_;
  };

  struct Client {
    std::string name;
    uint64_t requests;
    uint64_t active;  // Connections and calls.
  };

  // `memory` is for all that is in flight.
  explicit Admission(uint64_t memory);

  // Never waits: over a limit it is RESOURCE_EXHAUSTED.
  absl::StatusOr<Permit> Admit(const Caller& caller, Resource resource);

  // Returns an empty charge on a user's account of buffers.
  Charge OpenBuffers(const std::string& user) { return memory_.Open(user + " buffers"); }
  uint64_t memory() const { return memory_.total(); }

  // For reading or writing a large piece, and for a page of a listing.
  PerUserSemaphore& transfers() { return transfers_; }
  PerUserSemaphore& scans() { return scans_; }

  void SetLimits(const Limits& limits);
  std::vector<Client> clients() const;

 private:
  FairShares memory_;
  PerUserSemaphore transfers_;
  PerUserSemaphore scans_;
  mutable absl::Mutex mu_;
  Limits limits_ ABSL_GUARDED_BY(mu_) = kDefaultLimits;
  std::map<std::string, Account> accounts_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_LIMITS_ADMISSION_H_
