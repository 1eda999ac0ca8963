// Tunes problems that one benchmark cannot judge, by benchmarking other sizes, called probes. These
// are a range of sizes, and a GEMM that outlasts our time slice on a shared GPU.

#ifndef KERNCACHE_SERVER_TUNER_PROBES_H_
#define KERNCACHE_SERVER_TUNER_PROBES_H_

#include "server/tuner/search.h"

namespace kerncache::tuner {

// Like Search(), for any problem. The plan is always checked at the problem's own size, and for a
// range at both ends.
absl::StatusOr<v1::TuneResult> SearchWithProbes(const Gemm& gemm, const SearchOptions& options,
                                                Compiler& compiler, Gpu& gpu);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_PROBES_H_
