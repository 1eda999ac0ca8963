#ifndef KERNCACHE_SERVER_TUNER_SEARCH_OPTIONS_H_
#define KERNCACHE_SERVER_TUNER_SEARCH_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "kerncache/v1/tuner.pb.h"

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
  // Whether the best of `configs` is benchmarked beside collectives. The result then has a
  // `chained_plan`, whose `prefer_cublas` says only whether it lost there.
  bool checks_beside_collectives = false;
  bool must_fit_time_slice = false;

  // Configs are timed in the cost model's order until one of these limits is reached.
  int max_candidates = 72;
  int max_compiles = 12;

  // Called between steps. An error ends the search, which returns it. It may release the GPU, and
  // have it used for other problems, before it returns.
  std::function<absl::Status(v1::Job::State state, int done, int candidates)> on_progress;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_SEARCH_OPTIONS_H_
