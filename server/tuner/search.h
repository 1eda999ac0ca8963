// Finding the best plan for one problem: rank, compile, check and time briefly, then benchmark the
// best.

#ifndef KERNCACHE_SERVER_TUNER_SEARCH_H_
#define KERNCACHE_SERVER_TUNER_SEARCH_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "kerncache/v1/tuner.pb.h"
#include "kernels/gemm.h"
#include "server/tuner/compiler.h"
#include "server/tuner/gpu.h"

namespace kerncache::tuner {

struct SearchOptions {
  // If there are any, only these are benchmarked.
  std::vector<v1::Config> configs;
  // An earlier result for the same problem. Configs that it timed are not timed again.
  v1::TuneResult earlier;
  bool refine = false;
  // For a range, the size at which its plans are checked and timed.
  int64_t size = 0;
  // Without the final benchmarks, the result says only which configs are correct.
  bool benchmarks = true;
  bool must_fit_time_slice = false;

  // Configs are timed in the cost model's order until one of these limits is reached.
  int max_candidates = 72;
  int max_compiles = 12;

  // Called between steps. An error ends the search, which returns it. It may release the GPU, and
  // have it used for other problems, before it returns.
  std::function<absl::Status(v1::Job::State state, int done, int candidates)> on_progress;
};

// Returns at once what is wrong with `configs` if all of them are impossible.
absl::Status CheckConfigs(const Gemm& gemm, const Device& device,
                          const std::vector<v1::Config>& configs);

// Whether the baseline, cuBLAS or cuDNN, should run in place of a kernel with this speedup over it.
bool PreferBaseline(const Gemm& gemm, double speedup, const Gpu& gpu);

// A candidate that fails in any way is skipped. It is an error only if all do. Returns OUT_OF_RANGE
// if `options.must_fit_time_slice`, and the GPU is shared, and the GEMM takes longer than a time
// slice.
absl::StatusOr<v1::TuneResult> Search(const Gemm& gemm, const SearchOptions& options,
                                      Compiler& compiler, Gpu& gpu);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_SEARCH_H_
