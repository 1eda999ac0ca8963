// Finding the best plan for one problem: rank, compile, check and time briefly, then benchmark the
// best.

#ifndef KERNCACHE_SERVER_TUNER_SEARCH_H_
#define KERNCACHE_SERVER_TUNER_SEARCH_H_

#include <vector>

#include "absl/status/statusor.h"
#include "kerncache/v1/tuner.pb.h"
#include "kernels/gemm.h"
#include "server/tuner/compiler.h"
#include "server/tuner/gpu.h"
#include "server/tuner/search_options.h"

namespace kerncache::tuner {

// Returns at once what is wrong with `configs` if all of them are impossible.
absl::Status CheckConfigs(const Gemm& gemm, const Device& device,
                          const std::vector<v1::Config>& configs);

// A candidate that fails in any way is skipped. It is an error only if all do. Returns OUT_OF_RANGE
// if `options.must_fit_time_slice`, and the GPU is shared, and the GEMM takes longer than a time
// slice.
absl::StatusOr<v1::TuneResult> Search(const Gemm& gemm, const SearchOptions& options,
                                      Compiler& compiler, Gpu& gpu);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_SEARCH_H_
