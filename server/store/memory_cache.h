#ifndef KERNCACHE_SERVER_STORE_MEMORY_CACHE_H_
#define KERNCACHE_SERVER_STORE_MEMORY_CACHE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"

namespace kerncache::store {

// Keeps recently used values, up to a total size, with second-chance (CLOCK) eviction. An id must
// never stand for two values, so nothing needs invalidating. Thread-safe.
template <typename T>
class MemoryCache {
 public:
  explicit MemoryCache(uint64_t capacity) : shard_capacity_(capacity / kShards) {}

  // Returns null on a miss.
  std::shared_ptr<const T> Find(uint64_t id) {
    Shard& shard = shards_[id % kShards];
    const absl::MutexLock lock(&shard.mu);
    const auto found = shard.items.find(id);
    if (found == shard.items.end()) return nullptr;
    found->second.marked = true;
    return found->second.value;
  }

  void Insert(uint64_t id, std::shared_ptr<const T> value, uint64_t size) {
    std::vector<std::shared_ptr<const T>> evicted;  // Freed after the lock is released.
    Shard& shard = shards_[id % kShards];
    const absl::MutexLock lock(&shard.mu);
    const uint64_t capacity = shard_capacity_;
    if (size > capacity || shard.items.contains(id)) return;
    Shrink(shard, capacity - size, evicted);
    shard.items.emplace(id, Item{std::move(value), size});
    shard.queue.push_back(id);
    shard.size += size;
  }

  void SetCapacity(uint64_t capacity) {
    shard_capacity_ = capacity / kShards;
    for (Shard& shard : shards_) {
      std::vector<std::shared_ptr<const T>> evicted;
      const absl::MutexLock lock(&shard.mu);
      Shrink(shard, capacity / kShards, evicted);
    }
  }

 private:
  static constexpr int kShards = 16;

  struct Item {
    std::shared_ptr<const T> value;
    uint64_t size;
    bool marked = false;
  };

  struct alignas(64) Shard {
    absl::Mutex mu;
    uint64_t size ABSL_GUARDED_BY(mu) = 0;
    absl::flat_hash_map<uint64_t, Item> items ABSL_GUARDED_BY(mu);
    std::deque<uint64_t> queue ABSL_GUARDED_BY(mu);  // Of ids, oldest first.
  };

  static void Shrink(Shard& shard, uint64_t size, std::vector<std::shared_ptr<const T>>& evicted)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.mu) {
    for (; shard.size > size; shard.queue.pop_front()) {
      const auto oldest = shard.items.find(shard.queue.front());
      if (std::exchange(oldest->second.marked, false)) {
        shard.queue.push_back(oldest->first);
        continue;
      }
      shard.size -= oldest->second.size;
      evicted.push_back(std::move(oldest->second.value));
      shard.items.erase(oldest);
    }
  }

  std::atomic<uint64_t> shard_capacity_;
  std::array<Shard, kShards> shards_;
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_MEMORY_CACHE_H_
