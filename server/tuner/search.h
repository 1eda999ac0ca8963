// Finding the best plan for one problem: rank, compile, check and time, race.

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
  // If there are any, only these race.
  std::vector<v1::Config> configs;
  // An earlier result for the same problem. Configs that it timed are not timed again.
  v1::TuneResult earlier;
  bool refine = false;
  // For a range, the size at which its plans are checked and timed.
  int64_t size = 0;
  // Without races, the result says only which configs are right.
  bool races = true;
  bool must_fit_turn = false;

  // The cost model's favorites are timed until one of these runs out.
  int max_candidates = 72;
  int max_compiles = 12;

  // Called between steps. An error ends the search, which returns it. It may release the GPU, and
  // have it used for other problems, before it returns.
  std::function<absl::Status(v1::Job::State state, int done, int candidates)> on_progress;
};

// Returns at once what is wrong with `configs` if all of them are impossible.
absl::Status CheckConfigs(const Gemm& gemm, const Device& device,
                          const std::vector<v1::Config>& configs);

// Whether the rival should run in place of a kernel that is this many times as fast.
bool PreferRival(const Gemm& gemm, double lead, const Gpu& gpu);

// A candidate that fails in any way is skipped. It is an error only if all do. Returns OUT_OF_RANGE
// if `options.must_fit_turn`, and the GPU is shared, and the product takes longer than a turn.
absl::StatusOr<v1::TuneResult> Search(const Gemm& gemm, const SearchOptions& options,
                                      Compiler& compiler, Gpu& gpu);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_SEARCH_H_
