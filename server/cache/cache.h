// The cache as callers see it, whichever protocol they speak: requests are checked, namespaces are
// searched in order, and everything is counted.

#ifndef KERNCACHE_SERVER_CACHE_CACHE_H_
#define KERNCACHE_SERVER_CACHE_CACHE_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/time.h"
#include "kerncache/v1/cache.pb.h"
#include "server/cache/access.h"
#include "server/cache/activity/activity_files.h"
#include "server/cache/activity/counters.h"
#include "server/cache/activity/labels.h"
#include "server/cache/activity/miss_history.h"
#include "server/cache/activity/runs.h"
#include "server/cache/leases.h"
#include "server/cache/limits/admission.h"
#include "server/cache/replication/prefetcher.h"
#include "server/cache/replication/replicator.h"
#include "server/cache/transfers.h"
#include "server/store/store.h"

namespace kerncache::cache {

// Thread-safe. A miss is nullopt; a malformed request is INVALID_ARGUMENT, and one that the caller
// has no right to make is PERMISSION_DENIED.
class Cache {
 public:
  // Whether a get looks only on this node, or in the remote tier too.
  enum class Scope { kNode, kTier };

  using GetRequests = google::protobuf::RepeatedPtrField<v1::GetRequest>;

  // The cache supplies `options.on_removal`. `in_flight_memory` is for all that callers have in
  // flight.
  static absl::StatusOr<std::unique_ptr<Cache>> Open(store::Store::Options options,
                                                     uint64_t in_flight_memory = 128 * kMiB,
                                                     Leases::Clock steady_clock = SteadyNow);

  // Returns the caller as part of a run.
  absl::StatusOr<Caller> JoinRun(Caller caller, const v1::RunIdentity& identity);

  absl::StatusOr<std::optional<Download>> Get(const Caller& caller, const v1::GetRequest& request,
                                              Scope scope = Scope::kTier);

  // Copies the values of these gets from the remote tier in parallel, so that the gets can then use
  // Scope::kNode. Waits for as long as answers keep coming, or with `briefly` no longer than one
  // get would. Returns for each request whether its fetch is unfinished, so that it is not known to
  // be a miss.
  std::vector<bool> FetchAhead(const Caller& caller, const GetRequests& requests, bool briefly);

  absl::StatusOr<Put> BeginPut(const Caller& caller, v1::PutHeader header);

  // Counts the outcomes of earlier gets. After an error, nothing was counted.
  absl::Status Report(const Caller& caller, const v1::ReportRequest& request);

  // For values that are plain bytes and fit in memory. PutBytes fills in the header's files. With
  // a `writer`, a value that anyone else wrote is a miss.
  absl::StatusOr<std::optional<std::string>> GetBytes(const Caller& caller, const v1::Key& key,
                                                      std::string_view writer = {});
  absl::StatusOr<std::optional<std::string>> GetBytes(const Caller& caller,
                                                      const v1::GetRequest& request,
                                                      std::string_view writer = {});
  absl::StatusOr<v1::Entry> PutBytes(const Caller& caller, v1::PutHeader header,
                                     std::string_view bytes);

  // Never blocks. The listener must outlive the ticket, and is not called after an error.
  absl::StatusOr<std::unique_ptr<Leases::Ticket>> Lease(const Caller& caller,
                                                        const v1::LeaseRequest& request,
                                                        LeaseListener* listener);

  absl::StatusOr<std::optional<v1::Entry>> Describe(const Caller& caller, const v1::Key& key);
  absl::StatusOr<std::optional<v1::Entry>> Pin(const Caller& caller, const v1::Key& key,
                                               bool pinned);

  // Returns whether there was such an entry.
  absl::StatusOr<bool> Delete(const Caller& caller, const v1::Key& key, bool in_tier_too = false);

  // Call about once a second, from one thread. Maintains the store, and saves labels and
  // statistics.
  absl::Status Maintain();

  // As Admin.Flush. Stops waiting once `is_wanted` returns false.
  v1::FlushResponse Flush(absl::Duration max_wait, absl::FunctionRef<bool()> is_wanted);

  // Saves labels and statistics now. Call at shutdown, never concurrently with Maintain.
  void Save();

  void SetPolicy(Policy policy);
  std::shared_ptr<const Policy> policy() const;

  // Call before serving.
  absl::Status Attach(std::unique_ptr<Tier> tier);

  // Both are null without a remote tier. ReplicatorFor is also null for a namespace that is not
  // replicated.
  Replicator* replicator() const { return replicator_.get(); }
  Replicator* ReplicatorFor(const std::string& space) const;

  store::Store& store() { return *store_; }
  Admission& admission() { return admission_; }
  Counters& counters() { return counters_; }
  MissHistory& history() { return history_; }
  Labels& labels() { return *labels_; }
  Leases& leases() { return leases_; }
  Runs& runs() { return *runs_; }
  absl::Time count_start() const { return activity_files_->count_start(); }
  const CounterHistory& counter_history() const { return activity_files_->counter_history(); }

 private:
  Cache(const Leases::Clock& clock, uint64_t in_flight_memory, Leases::Clock steady_clock)
      : clock_(clock),
        admission_(in_flight_memory),
        leases_(&counters_, clock, std::move(steady_clock)) {}

  // Checks the key and the caller's right to it, and fills in its defaults.
  absl::StatusOr<v1::Key> Resolve(const Caller& caller, Right right, v1::Key key) const;

  // The keys that could answer a request, in the order in which to try them. The last is in the
  // request's own namespace.
  absl::StatusOr<std::vector<v1::Key>> Candidates(const Caller& caller,
                                                  const v1::GetRequest& request) const;

  absl::StatusOr<std::optional<store::Reader>> Find(const std::vector<v1::Key>& candidates,
                                                    bool peek, Scope scope);
  void AddMiss(const Caller& caller, Miss miss);
  // Adds to the counters what the outcomes have saved in wall time.
  void CountSavings(const Caller& caller, const v1::ReportRequest& request, v1::Key row);
  // Gives an entry the label of the caller's run, if any, in the list in `space` or else in the
  // caller's own namespace.
  void AddRunLabel(const Caller& caller, const std::string& space, const v1::Key& key);
  // As Prefetcher::Note, if the caller is in a run and may write to `space`.
  void NoteForPrefetch(const Caller& caller, const std::string& space, const v1::Key* key);
  void WriteLists();
  void OnRemoval(const v1::Key& key, store::Removal why);

  const std::function<absl::Time()> clock_;
  Admission admission_;
  Counters counters_;
  Counters::Row uncounted_;
  MissHistory history_;
  Leases leases_;
  std::unique_ptr<Runs> runs_;
  std::unique_ptr<store::Store> store_;
  std::unique_ptr<Labels> labels_;
  std::unique_ptr<ActivityFiles> activity_files_;

  mutable absl::Mutex policy_mu_;
  std::shared_ptr<const Policy> policy_ ABSL_GUARDED_BY(policy_mu_) = std::make_shared<Policy>();

  // Last, since their threads use all of the above. Both are null without a remote tier.
  std::unique_ptr<Replicator> replicator_;
  std::unique_ptr<Prefetcher> prefetcher_;
};

// Returns "alice/fx_graph/NAME (config hash H, rank 0)", fit for a log.
std::string FormatKey(const v1::Key& key);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_CACHE_H_
