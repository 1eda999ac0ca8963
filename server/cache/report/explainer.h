// Finds why a value was missed, by comparing what was asked for with what there had been.

#ifndef KERNCACHE_SERVER_CACHE_REPORT_EXPLAINER_H_
#define KERNCACHE_SERVER_CACHE_REPORT_EXPLAINER_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cache/cache.h"
#include "server/cache/report/fields.h"
#include "server/cache/report/recorded_run.h"

namespace kerncache::cache {

using Explanation = v1::ExplainMissesResponse::Miss;

// Not thread-safe. Its arguments must outlive it.
class Explainer {
 public:
  Explainer(Cache* cache, const Caller* caller) : cache_(*cache), caller_(*caller) {}

  // Says which run the next misses belong to, if any. They are first compared with what its label's
  // earlier runs used. Other jobs' entries may be more alike, and yet say nothing of what changed.
  void SetRun(const RecordedRun* run);

  // The runs of that label that started before it, the latest first.
  const std::vector<v1::Run>& earlier_runs() const { return earlier_runs_; }

  absl::StatusOr<Explanation> Explain(const Miss& miss, const v1::Key& key, const Fields& fields);

 private:
  // Something that the missed value may be another version of.
  struct Candidate {
    Candidate(v1::Key key, Fields fields, absl::Time time);

    v1::Key key;
    uint64_t id;
    Fields fields;
    FieldHashes hashes;
    absl::Time time;  // By when it was there.
    bool was_stored = true;
  };

  using Candidates = std::vector<Candidate>;

  const Candidates& UsedEarlier(const std::string& kind);
  absl::StatusOr<const Candidates*> Stored(const std::string& prefix);
  // Replaces `nearest` if one of the candidates is nearer.
  void FindNearest(const Candidate& wanted, const Candidates& candidates,
                   const Candidate*& nearest) const;
  bool MayExplain(const Candidate& candidate, const Candidate& wanted) const;

  Cache& cache_;
  const Caller& caller_;
  const RecordedRun* run_ = nullptr;
  std::vector<v1::Run> earlier_runs_;
  std::optional<std::map<std::string, Candidates>> used_earlier_;  // By kind.
  std::map<std::string, Candidates> stored_;                       // By a prefix of row keys.
};

absl::StatusOr<v1::ExplainMissesResponse> ExplainMisses(Cache& cache, const Caller& caller,
                                                        const v1::ExplainMissesRequest& request);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPORT_EXPLAINER_H_
