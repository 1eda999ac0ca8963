#include "server/cache/history.h"

#include "absl/hash/hash.h"

namespace kerncache::cache {
namespace {

constexpr size_t kMissesPerUser = 200;
constexpr size_t kRemovalsPerGeneration = 50'000;

size_t HashOf(const v1::Key& key) { return absl::HashOf(store::EncodeKey(key)); }

}  // namespace

void History::AddRemoval(const v1::Key& key, Removal removal) {
  const absl::MutexLock lock(&mu_);
  if (newer_removals_.size() == kRemovalsPerGeneration) {
    older_removals_ = std::exchange(newer_removals_, {});
  }
  newer_removals_[HashOf(key)] = removal;
}

void History::AddMiss(const std::string& user, Miss miss) {
  const absl::MutexLock lock(&mu_);
  for (const v1::Key& key : miss.tried) {
    for (const Removals* removals : {&older_removals_, &newer_removals_}) {
      const auto found = removals->find(HashOf(key));
      if (found != removals->end()) miss.removal = found->second;
    }
  }
  std::deque<Miss>& misses = misses_[user];
  misses.push_front(std::move(miss));
  if (misses.size() > kMissesPerUser) misses.pop_back();
}

std::vector<History::Miss> History::MissesOf(const std::string& user, size_t limit) const {
  const absl::MutexLock lock(&mu_);
  const auto found = misses_.find(user);
  if (found == misses_.end()) return {};
  const std::deque<Miss>& misses = found->second;
  return {misses.begin(), misses.begin() + std::min(limit, misses.size())};
}

}  // namespace kerncache::cache
