// Keeps any one caller from taking all of something that the daemon has little of.

#ifndef KERNCACHE_SERVER_CACHE_ADMISSION_H_
#define KERNCACHE_SERVER_CACHE_ADMISSION_H_

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/access.h"

namespace kerncache::cache {

enum class Resource { kConnection, kCall, kUpload, kLease };

// For each caller, in the order of `Resource`.
using Limits = std::array<int64_t, 4>;
inline constexpr Limits kDefaultLimits = {2048, 1024, 512, 4096};
inline constexpr const char* kLimitNames[] = {"connections", "calls", "uploads", "leases"};

// Thread-safe.
class Admission {
 private:
  struct Account {
    std::atomic<uint64_t> requests = 0;
    std::array<std::atomic<int64_t>, 4> held{};
  };

 public:
  // One unit of a resource, given back when destroyed. Must not outlive its Admission.
  class Pass {
   public:
    void CountRequests(uint64_t count) const { account_->requests += count; }

   private:
    friend class Admission;

    struct GiveBack {
      void operator()(std::atomic<int64_t>* held) const { --*held; }
    };

    Account* account_ = nullptr;
    std::unique_ptr<std::atomic<int64_t>, GiveBack> held_;
  };

  struct Client {
    std::string name;
    uint64_t requests;
    uint64_t active;  // Connections and calls.
  };

  // Never waits: over the limit it is RESOURCE_EXHAUSTED.
  absl::StatusOr<Pass> Admit(const Caller& caller, Resource resource);

  void SetLimits(const Limits& limits);
  std::vector<Client> clients() const;

 private:
  mutable absl::Mutex mu_;
  Limits limits_ ABSL_GUARDED_BY(mu_) = kDefaultLimits;
  std::map<std::string, Account> accounts_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ADMISSION_H_
