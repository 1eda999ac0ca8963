#ifndef KERNCACHE_KERNELS_LAUNCH_WEAK_CACHE_H_
#define KERNCACHE_KERNELS_LAUNCH_WEAK_CACHE_H_

#include <map>
#include <memory>
#include <mutex>

namespace kerncache::launch {

// Shares one object among all who ask for a key, for as long as any of them holds it. Thread-safe.
template <typename Key, typename Value>
class WeakCache {
 public:
  // `arguments` are for the constructor.
  template <typename... Arguments>
  std::shared_ptr<Value> Get(const Key& key, const Arguments&... arguments) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Value> value = values_[key].lock();
    if (value != nullptr) return value;
    values_[key] = value = std::make_shared<Value>(arguments...);
    std::erase_if(values_, [](const auto& each) { return each.second.expired(); });
    return value;
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<Value>> values_;
};

}  // namespace kerncache::launch

#endif  // KERNCACHE_KERNELS_LAUNCH_WEAK_CACHE_H_
