// Compiles, checks and times the configs that a search tries for one problem.

#ifndef KERNCACHE_SERVER_TUNER_CANDIDATES_H_
#define KERNCACHE_SERVER_TUNER_CANDIDATES_H_

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "kerncache/v1/tuner.pb.h"
#include "kernels/gemm.h"
#include "kernels/plan.h"
#include "kernels/tiling.h"
#include "server/tuner/compiler.h"
#include "server/tuner/gpu.h"
#include "server/tuner/search_options.h"

namespace kerncache::tuner {

struct Candidate {
  double microseconds() const { return timing.microseconds(); }
  bool timed() const { return microseconds() > 0; }
  bool waiting() const { return !timed() && timing.skip_reason().empty(); }

  // Finalists, then the rest, then those that were skipped.
  auto rank() const { return std::tuple(!timed(), !timing.finalist(), microseconds()); }

  // Waits for the cubins, and returns the plan with them.
  absl::StatusOr<v1::Plan> CompletePlan() const;

  std::string name;
  v1::Timing timing;
  std::optional<Tiling> tiling;  // Unset if the config is impossible.
  double estimate = 0;
  v1::Plan plan;
  std::vector<Cubin> cubins;  // One for each step, once asked for.
  bool from_earlier = false;
  int session = 0;  // Which of the job's GPU processes has the plan loaded.
};

// Which candidates enter a benchmark, and how long it runs. A GPU that reaches its power limit
// slows down by a sixth, so times that were taken one after the other say little. A short
// preliminary benchmark therefore picks the candidates for the final one.
struct BenchmarkRules {
  size_t max_selected;
  size_t top_ranked;  // The cost model's best this many enter whenever they are within the margin.
  double margin;      // Over the best time so far.
  int rounds;
};
inline constexpr BenchmarkRules kPreliminary = {
    .max_selected = 16, .top_ranked = 4, .margin = 1.2, .rounds = 4};
inline constexpr BenchmarkRules kFinal = {
    .max_selected = 4, .top_ranked = 0, .margin = 1.1, .rounds = 12};

// What a benchmark finds besides the candidates' times.
struct Baseline {
  double microseconds = 0;  // 0 if there is none.
  bool disturbed = false;
};

// Not thread-safe. The constructor's arguments must outlive it.
class Candidates {
 public:
  Candidates(const Gemm& gemm, const SearchOptions& options, Compiler& compiler, Gpu& gpu);

  const Gemm& gemm() const { return gemm_; }
  const Device& device() const { return device_; }
  const Gpu& gpu() const { return gpu_; }
  std::deque<Candidate>& all() { return all_; }
  Candidate& Best();

  // How many kernels it has had compiled, and how many configs it has timed.
  int compiled() const { return compiled_; }
  int measured() const { return measured_; }

  // Starts to compile the kernels that check and time candidates.
  void BuildHarness();
  // Starts to compile a config, unless it has been added before or an earlier job has timed it.
  void Add(const Tiling& tiling);
  void Build(Draft draft, Candidate& candidate);

  // Passes the progress on, and returns once the GPU may be used.
  absl::Status Report(v1::Job::State state) const;
  // Makes the operands, unless the GPU process still has them.
  absl::Status Prepare();

  // Checks a plan and times it briefly. A failure becomes its `skip_reason`. Needs Prepare().
  void Measure(Candidate& candidate);
  // Measures all that are waiting, as their cubins arrive.
  absl::Status MeasureWaiting();

  // Narrows `pool` to the selected candidates, times them alternately with the baseline, and sets
  // their times.
  absl::StatusOr<Baseline> Benchmark(std::vector<Candidate*>& pool, BenchmarkRules rules);
  // Times all of `pool` while another kernel holds some multiprocessors. Their own times stay.
  absl::StatusOr<worker::Response> BenchmarkWithHeld(const std::vector<Candidate*>& pool, int held);

 private:
  Cubin Build(const Kernel& kernel);
  uint64_t LargestWorkspace() const;
  absl::StatusOr<std::vector<Candidate*>> SelectFastest(std::vector<Candidate*> pool,
                                                        BenchmarkRules rules);

  const Gemm& gemm_;
  const Gemm sample_;  // What is run: the same, or one GEMM of a range.
  const Device device_;
  const SearchOptions& options_;
  Compiler& compiler_;
  Gpu& gpu_;

  Cubin harness_;
  std::deque<Candidate> all_;
  int session_ = 0;
  int compiled_ = 0, measured_ = 0;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_CANDIDATES_H_
