#ifndef KERNCACHE_SERVER_STORE_MEMORY_CACHE_H_
#define KERNCACHE_SERVER_STORE_MEMORY_CACHE_H_

#include <array>
#include <cstdint>
#include <list>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"

namespace kerncache::store {

// Keeps the most recently used values, up to a total size. An id must never stand for two values,
// so nothing needs invalidating. Thread-safe.
template <typename T>
class MemoryCache {
 public:
  explicit MemoryCache(uint64_t capacity) : shard_capacity_(capacity / kShards) {}

  // Returns null on a miss.
  std::shared_ptr<const T> Find(uint64_t id) {
    Shard& shard = shards_[id % kShards];
    const absl::MutexLock lock(&shard.mu);
    const auto found = shard.by_id.find(id);
    if (found == shard.by_id.end()) return nullptr;
    shard.by_use.splice(shard.by_use.begin(), shard.by_use, found->second);
    return found->second->value;
  }

  void Insert(uint64_t id, std::shared_ptr<const T> value, uint64_t size) {
    std::list<Item> evicted;  // Freed after the lock is released.
    Shard& shard = shards_[id % kShards];
    const absl::MutexLock lock(&shard.mu);
    if (size > shard_capacity_ || shard.by_id.contains(id)) return;
    shard.by_use.push_front({id, size, std::move(value)});
    shard.by_id.emplace(id, shard.by_use.begin());
    shard.size += size;
    while (shard.size > shard_capacity_) {
      evicted.splice(evicted.begin(), shard.by_use, std::prev(shard.by_use.end()));
      shard.size -= evicted.front().size;
      shard.by_id.erase(evicted.front().id);
    }
  }

 private:
  static constexpr int kShards = 16;

  struct Item {
    uint64_t id;
    uint64_t size;
    std::shared_ptr<const T> value;
  };

  struct alignas(64) Shard {
    absl::Mutex mu;
    uint64_t size ABSL_GUARDED_BY(mu) = 0;
    std::list<Item> by_use ABSL_GUARDED_BY(mu);
    absl::flat_hash_map<uint64_t, typename std::list<Item>::iterator> by_id ABSL_GUARDED_BY(mu);
  };

  const uint64_t shard_capacity_;
  std::array<Shard, kShards> shards_;
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_MEMORY_CACHE_H_
