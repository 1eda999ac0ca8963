// What the cache has done for each job.

#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_RUNS_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_RUNS_H_

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cache {

// Thread-safe.
class Run {
 public:
  explicit Run(v1::Run state) : id_(state.id()), label_(state.label()), state_(std::move(state)) {}

  const std::string& id() const { return id_; }
  const std::string& label() const { return label_; }

  void CountHit();
  void CountMiss();
  void CountRejection();  // Turns a hit into a miss.
  void CountWait();
  void CountBypass();
  void CountSaving(absl::Duration saved);

 private:
  friend class Runs;

  void Change(absl::FunctionRef<void(v1::Run&)> change);

  const std::string id_;
  const std::string label_;
  absl::Mutex mu_;
  v1::Run state_ ABSL_GUARDED_BY(mu_);
  bool changed_ ABSL_GUARDED_BY(mu_) = false;
};

// Each user's latest runs. Thread-safe.
class Runs {
 public:
  // Returns the run that a call belongs to, which begins with its first call.
  std::shared_ptr<Run> Join(const std::string& user, const v1::RunIdentity& identity,
                            absl::Time now);

  // The one that was active longest ago comes first.
  std::vector<v1::Run> Of(const std::string& user) const;
  std::vector<std::string> users() const;

  // Takes what Of returned to an earlier process.
  void Restore(const std::string& user, const v1::Run& run);

  // The users whose runs have changed since the last call.
  std::set<std::string> TakeChanged();

 private:
  mutable absl::Mutex mu_;
  std::map<std::string, std::deque<std::shared_ptr<Run>>> by_user_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_RUNS_H_
