#include "server/cache/replication/prefetcher.h"

#include <algorithm>

#include "common/status.h"
#include "common/time.h"

namespace kerncache::cache {
namespace {

constexpr int kPrefetchThreads = 2;
constexpr size_t kMaxPrefetchedKeys = 2000;
// Past this, runs are not prefetched for, and their keys are not noted.
constexpr size_t kMaxNotedBytes = 16 * kMiB;
constexpr size_t kBytesPerNotedRun = 1024;
constexpr absl::Duration kForgetRunAfter = absl::Minutes(10);

// A graph that is compiled needs hundreds of kernels and timings, and one that hits has them
// inside.
bool WarmRunMayNeed(const v1::Key& key, const Run& run) {
  return (key.kind() != "triton" && key.kind() != "autotune") || run.summary().misses() == 0;
}

}  // namespace

Prefetcher::Prefetcher(store::Store* store, Labels* labels, Replicator* replicator)
    : store_(*store),
      labels_(*labels),
      replicator_(*replicator),
      workers_(kPrefetchThreads, std::bind_front(&Prefetcher::FetchListed, this)) {}

void Prefetcher::Note(const Run& run, const std::string& space, const v1::Key* key) {
  if (!replicator_.Covers(space)) return;
  const std::string list_id = store::EncodeKey(Labels::ListOfLatestRun(space, run.label()));
  const absl::MutexLock lock(&mu_);
  if (bytes_ > kMaxNotedBytes) return;
  const auto [found, is_new] = runs_.try_emplace({list_id, run.id()});
  Used& used = found->second;
  const size_t bytes_before = used.bytes;
  used.last_call = SteadyNow();
  if (is_new) {
    used.bytes = kBytesPerNotedRun;
    used.is_resumed = FromProto(run.summary().duration()) > kForgetRunAfter;
    if (!used.is_resumed) workers_.Start(list_id);
  }
  if (key != nullptr && key->namespace_() == space && used.keys.size() < kMaxPrefetchedKeys &&
      WarmRunMayNeed(*key, run)) {
    if (const auto [added, is_new_key] = used.keys.insert(store::EncodeKey(*key)); is_new_key) {
      used.bytes += added->size();
      used.has_new_keys = true;
    }
  }
  bytes_ += used.bytes - bytes_before;
}

void Prefetcher::Flush() {
  const absl::MutexLock writing(&writing_mu_);
  std::map<std::pair<std::string, std::string>, Used> changed;
  {
    const absl::MutexLock lock(&mu_);
    for (auto each = runs_.begin(); each != runs_.end();) {
      Used& used = each->second;
      if (std::exchange(used.has_new_keys, false)) changed.insert(*each);
      const bool is_forgotten = SteadyNow() - used.last_call > kForgetRunAfter;
      if (is_forgotten) bytes_ -= used.bytes;
      each = is_forgotten ? runs_.erase(each) : std::next(each);
    }
  }
  // A list that is not written costs only a slower start.
  for (auto& [name, used] : changed) {
    WriteList(store::DecodeKey(name.first), std::move(used)).IgnoreError();
  }
}

absl::Status Prefetcher::WriteList(const v1::Key& list_key, Used used) {
  KC_ASSIGN_OR_RETURN(const LabelList stored, labels_.Read(list_key));
  const std::set<std::string> listed(stored.keys().begin(), stored.keys().end());
  if (std::ranges::includes(listed, used.keys)) return absl::OkStatus();
  if (used.is_resumed) used.keys.insert(listed.begin(), listed.end());
  LabelList list;
  list.mutable_keys()->Add(used.keys.begin(), used.keys.end());
  return labels_.Write(list_key, list);
}

KeyedWorkerPool::Next Prefetcher::FetchListed(const std::string& list_id) {
  const v1::Key list_key = store::DecodeKey(list_id);
  // In short steps, so that a slow tier does not hold up the daemon's stop.
  if (!replicator_.Fetch(list_key, absl::Milliseconds(250))) return absl::ZeroDuration();
  const LabelList list = labels_.Read(list_key).value_or(LabelList());
  for (int i = 0; i < std::min<int>(list.keys_size(), kMaxPrefetchedKeys); ++i) {
    const v1::Key key = store::DecodeKey(list.keys(i));
    // Whoever may write the list must not make this node fetch from another namespace.
    if (key.namespace_() != list_key.namespace_() || store_.ChecksumOf(key)) continue;
    if (!replicator_.FetchLater(key)) break;
  }
  return std::nullopt;
}

}  // namespace kerncache::cache
