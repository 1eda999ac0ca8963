#include "server/cache/activity/miss_history.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "common/time.h"

namespace kerncache::cache {
namespace {

constexpr size_t kMissesPerUser = 200;
constexpr size_t kMissBytesPerUser = 2 * kMiB;
constexpr size_t kSamplesPerUser = 50;
constexpr int kSampledPerKind = 10;
constexpr size_t kMaxSampleBytes = 64 * kKiB;
constexpr size_t kRemovalsPerGeneration = 50'000;

// In the order of store::Removal.
constexpr v1::ExplainMissesResponse::Cause kRemovalCauses[] = {
    v1::ExplainMissesResponse::DELETED, v1::ExplainMissesResponse::EVICTED,
    v1::ExplainMissesResponse::EXPIRED, v1::ExplainMissesResponse::DAMAGED};

size_t HashOf(const v1::Key& key) { return absl::HashOf(store::EncodeKey(key)); }

}  // namespace

void MissHistory::AddRemoval(const v1::Key& key, Removal removal) {
  const absl::MutexLock lock(&mu_);
  if (newer_removals_.size() == kRemovalsPerGeneration) {
    older_removals_ = std::exchange(newer_removals_, {});
  }
  newer_removals_[HashOf(key)] = removal;
}

void MissHistory::FindRemoval(Miss& miss) const {
  const absl::MutexLock lock(&mu_);
  for (const v1::Key& key : miss.tried()) {
    for (const Removals* removals : {&older_removals_, &newer_removals_}) {
      const auto found = removals->find(HashOf(key));
      if (found == removals->end()) continue;
      miss.set_removal(kRemovalCauses[static_cast<int>(found->second.why)]);
      *miss.mutable_removal_time() = ToProto(found->second.time);
    }
  }
}

void MissHistory::AddMiss(const std::string& user, Miss miss) {
  const absl::MutexLock lock(&mu_);
  auto& [samples, recent, recent_bytes] = users_[user];
  recent_bytes += miss.ByteSizeLong();
  recent.push_back(std::move(miss));
  while (recent.size() > kMissesPerUser || recent_bytes > kMissBytesPerUser) {
    recent_bytes -= recent.front().ByteSizeLong();
    KeepSample(std::move(recent.front()), samples);
    recent.pop_front();
  }
  changed_.insert(user);
}

// A run's first misses tell the most: a graph that misses goes on to miss hundreds of kernels.
void MissHistory::KeepSample(Miss miss, std::deque<Sample>& samples) {
  const size_t bytes = miss.ByteSizeLong();
  if (miss.run_id().empty() || bytes > kMaxSampleBytes) return;
  auto sample = std::ranges::find(samples, miss.run_id(),
                                  [](const Sample& each) { return each.misses.front().run_id(); });
  if (sample == samples.end()) {
    if (samples.size() == kSamplesPerUser) samples.pop_front();
    sample = samples.emplace(samples.end());
  }
  const auto kind = [](const Miss& each) { return each.tried(0).kind(); };
  if (sample->bytes + bytes > kMaxSampleBytes ||
      std::ranges::count(sample->misses, kind(miss), kind) == kSampledPerKind) {
    return;
  }
  sample->bytes += bytes;
  sample->misses.push_back(std::move(miss));
}

std::vector<Miss> MissHistory::MissesOf(const std::string& user) const {
  const absl::MutexLock lock(&mu_);
  std::vector<Miss> misses;
  const auto found = users_.find(user);
  if (found == users_.end()) return misses;
  for (const Sample& sample : found->second.samples) {
    misses.insert(misses.end(), sample.misses.begin(), sample.misses.end());
  }
  std::ranges::stable_sort(misses, {}, [](const Miss& miss) { return FromProto(miss.time()); });
  misses.insert(misses.end(), found->second.recent.begin(), found->second.recent.end());
  return misses;
}

std::set<std::string> MissHistory::TakeChanged() {
  const absl::MutexLock lock(&mu_);
  return std::exchange(changed_, {});
}

}  // namespace kerncache::cache
