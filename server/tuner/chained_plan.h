// Chooses the plan for a GEMM in a model. There it follows other kernels, and collectives may hold
// some multiprocessors while it runs. The winner of a benchmark on the whole GPU can lose by
// either.

#ifndef KERNCACHE_SERVER_TUNER_CHAINED_PLAN_H_
#define KERNCACHE_SERVER_TUNER_CHAINED_PLAN_H_

#include "absl/status/status.h"
#include "kerncache/v1/tuner.pb.h"
#include "server/tuner/candidates.h"

namespace kerncache::tuner {

// Both take the result of a search, whose candidates are sorted by rank, and set its
// `wins_by_host_time`.

// Sets `chained_plan`, unless `plan` is the choice for a model too.
absl::Status ChooseChainedPlan(Candidates& candidates, v1::TuneResult& result);

// Sets `chained_plan` to `plan`, with `prefer_cublas` only if it loses beside collectives.
absl::Status CheckBesideCollectives(Candidates& candidates, v1::TuneResult& result);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_CHAINED_PLAN_H_
