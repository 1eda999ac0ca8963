// What the cache has done for one job, and what the job has said of itself.

#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_RUN_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_RUN_H_

#include <atomic>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/cache/activity/records.pb.h"
#include "server/cache/activity/wall_saving.h"

namespace kerncache::cache {

// As in RunDetails.Lookup.
uint64_t LookupId(const v1::Key& key);

// A request's key with its defaults filled in, from the last key that was tried for it.
v1::Key KeyAskedFor(v1::Key last_tried, const v1::GetRequest& request);

using Fields = google::protobuf::Map<std::string, std::string>;

// Keeps the counts, and collects the details until they are taken to be written. Thread-safe.
class Run {
 public:
  // The bytes of details that all runs of one user hold.
  using HeldBytes = std::shared_ptr<std::atomic<size_t>>;

  Run(v1::Run summary, HeldBytes held);
  ~Run();

  const std::string& id() const { return id_; }
  const std::string& label() const { return label_; }
  v1::Run summary() const;
  absl::Time last_call() const;

  void NoteCall(absl::Time now);
  void NoteHit(const v1::Key& key, const Fields& fields);
  // A rejection turns a hit into a miss.
  void NoteMiss(const Miss& miss);
  void NotePut(const v1::PutHeader& header, absl::Time now);
  void NoteWait();
  void NoteSpans(const v1::ReportRequest& report);

  // Returns how much of `saved` adds to the run's wall time saved. Without a process, all does.
  absl::Duration NoteSaving(absl::Duration saved, const v1::Process* process, absl::Time now);

  // The details that have come since the last call.
  RunDetails TakeDetails();

  // Sets the times of the activities, which only all of the details together give.
  void SetTimes(const RunDetails& details);

  // Frees what only keeps a busy run's details short. Fails if some have yet to be taken.
  bool Rest();

 private:
  // What the details already say of a value.
  struct Seen {
    bool hit = false;
    bool miss = false;
    bool report = false;
    bool put = false;
    // Of a miss whose caller reports no spans. Its put then says how long it compiled.
    absl::Time missed = absl::InfiniteFuture();
  };

  struct Collected {
    RunDetails details;
    size_t bytes = 0;
    absl::flat_hash_map<uint64_t, Seen> seen;  // By a lookup's id.
  };

  // Adds a record of the value, which `fill` completes, unless `flag` shows that there is one.
  void AddLookup(const v1::Key& key, const Fields& fields, bool Seen::*flag,
                 absl::FunctionRef<void(RunDetails::Lookup&, Seen&)> fill)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void AddSpan(RunDetails::Span span) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Returns whether there is room, with `used` staying within `limit`.
  bool Reserve(size_t bytes, size_t& used, size_t limit) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  Collected& collected() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const std::string id_;
  const std::string label_;
  const HeldBytes held_;
  mutable absl::Mutex mu_;
  v1::Run summary_ ABSL_GUARDED_BY(mu_);
  WallSaving saving_ ABSL_GUARDED_BY(mu_);
  std::unique_ptr<Collected> collected_ ABSL_GUARDED_BY(mu_);  // Null while the run rests.
  size_t lookup_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  size_t span_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  bool is_partial_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_RUN_H_
