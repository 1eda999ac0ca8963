// How namespaces share the space. These are plain functions of what each one uses.

#ifndef KERNCACHE_SERVER_STORE_BUDGET_H_
#define KERNCACHE_SERVER_STORE_BUDGET_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace kerncache::store {

struct Usage {
  uint64_t entries = 0;
  uint64_t size = 0;    // Before compression and sharing.
  uint64_t used = 0;    // Against the budget: pins, uploads and open readers included.
  uint64_t pinned = 0;  // Part of `used`.
  uint64_t memory = 0;  // In the indexes.
  uint64_t pinned_memory = 0;
};

using UsageMap = std::map<std::string, Usage>;

// Every namespace that holds anything is entitled to an equal share of `max_size`, and may use
// more for as long as the others do not.
struct Budget {
  uint64_t max_size = 0;
  uint64_t default_quota = 0;  // 0 for none, here and below.
  std::map<std::string, uint64_t> quotas;

  uint64_t QuotaOf(const std::string& space) const;

  // What it takes for `space` to store `bytes` more.
  struct Shortfall {
    std::vector<std::string> evict_from;  // Those over their share or quota, the furthest first.
    // Whether to exceed the budget if those namespaces have nothing to evict, only pins and
    // transfers in flight. A namespace that is within its share may do so by an eighth.
    bool may_exceed_budget = false;
  };
  std::optional<Shortfall> ShortfallOf(UsageMap usage, const std::string& space,
                                       uint64_t bytes) const;

  // Refuses a value for which no amount of eviction would make room.
  absl::Status CheckFits(UsageMap usage, const std::string& space, uint64_t bytes) const;

  // Refuses to pin `bytes` more if that takes a namespace past a quarter of its quota, or else of
  // the budget, or all of them past half of the budget.
  absl::Status CheckPins(UsageMap usage, const std::string& space, uint64_t bytes) const;
};

uint64_t TotalUsed(const UsageMap& usage);
uint64_t TotalMemory(const UsageMap& usage);

// Returns `usage` with index memory in place of disk space, so that a Budget can divide the memory
// by the same rules.
UsageMap InMemory(UsageMap usage);

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_BUDGET_H_
