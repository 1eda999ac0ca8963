// How namespaces share the space. These are plain functions of what each one uses.

#ifndef KERNCACHE_SERVER_STORE_BUDGET_H_
#define KERNCACHE_SERVER_STORE_BUDGET_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace kerncache::store {

struct Usage {
  uint64_t entries = 0;
  uint64_t size = 0;    // Before compression and sharing.
  uint64_t used = 0;    // Against the budget: pins, uploads and open readers included.
  uint64_t pinned = 0;  // Part of `used`.
};

using UsageMap = std::map<std::string, Usage>;

// Every namespace that holds anything is entitled to an equal share of `max_size`, and may use
// more for as long as the others do not.
struct Budget {
  uint64_t max_size = 0;
  uint64_t default_quota = 0;  // 0 for none, here and below.
  std::map<std::string, uint64_t> quotas;

  uint64_t QuotaOf(const std::string& space) const;

  // The namespaces from which to evict so that `space` can take `bytes` more, best first. Empty if
  // there is room.
  std::vector<std::string> Debtors(UsageMap usage, const std::string& space, uint64_t bytes) const;

  // Refuses a value for which no amount of eviction would make room.
  absl::Status CheckFits(UsageMap usage, const std::string& space, uint64_t bytes) const;

  // Refuses to let a namespace pin more than a quarter of its quota, or else of the budget.
  absl::Status CheckPins(const std::string& space, uint64_t pinned_bytes) const;
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_BUDGET_H_
