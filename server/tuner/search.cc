#include "server/tuner/search.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <iterator>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"
#include "kernels/cost_model.h"
#include "kernels/names.h"
#include "kernels/plan.h"
#include "kernels/space.h"

namespace kerncache::tuner {
namespace {

// Which candidates enter a benchmark, and how long it runs. A GPU that reaches its power limit
// slows down by a sixth, so times that were taken one after the other say little. A short
// preliminary benchmark therefore picks the candidates for the final one.
struct BenchmarkRules {
  size_t max_selected;
  size_t top_ranked;  // The cost model's best this many enter whenever they are within the margin.
  double margin;      // Over the best time so far.
  int rounds;
};
constexpr BenchmarkRules kPreliminary = {
    .max_selected = 16, .top_ranked = 4, .margin = 1.2, .rounds = 4};
constexpr BenchmarkRules kFinal = {.max_selected = 4, .top_ranked = 0, .margin = 1.1, .rounds = 12};

// A smaller speedup over cuBLAS could turn into a loss at another clock speed.
constexpr double kMinSpeedup = 1.01;
// On a shared GPU, the clock follows what the others do.
constexpr double kMinSharedSpeedup = 1.02;
// PyTorch may pick a better one of cuDNN's engines than the worker does.
constexpr double kMinSpeedupOverCudnn = 1.1;

// On a shared GPU, where each takes a tenth of a second of our share.
constexpr size_t kMaxSharedCandidates = 16;
constexpr size_t kMaxSharedSelected = 8;
constexpr double kUsablePartOfSlice = 0.6;

// In training, collectives hold some multiprocessors while large GEMMs run. The tiles then fall
// into other waves, which may suit cuBLAS better. Decoding has few rows, and overlaps with nothing.
constexpr int kHeldMultiprocessors[] = {16, 32, 8};
constexpr double kMinSpeedupBesideCollectives = 0.98;
constexpr double kLeastOverlappedMicroseconds = 50;
constexpr int64_t kMostDecodedRows = 256;
constexpr int kRoundsBesideCollectives = 3;

constexpr int kTriesAtFinal = 3;
constexpr int kMaxRefinements = 6;

struct Candidate {
  bool timed() const { return timing.microseconds() > 0; }
  bool waiting() const { return !timed() && timing.skip_reason().empty(); }

  // Finalists, then the rest, then those that were skipped.
  auto rank() const { return std::tuple(!timed(), !timing.finalist(), timing.microseconds()); }

  std::string name;
  v1::Timing timing;
  std::optional<Tiling> tiling;  // Unset if the config is impossible.
  double estimate = 0;
  v1::Plan plan;
  std::vector<Cubin> cubins;  // One for each step, once asked for.
  bool from_earlier = false;
  int session = 0;  // Which of the job's GPU processes has the plan loaded.
};

bool Ready(const Cubin& cubin) {
  return cubin.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

absl::Status NoneWorks(absl::StatusCode code, const v1::Config& first, std::string_view reason) {
  return {code, fmt::format("no config works; {}: {}", ConfigName(first), reason)};
}

class Searcher {
 public:
  Searcher(const Gemm& gemm, const SearchOptions& options, Compiler& compiler, Gpu& gpu)
      : gemm_(gemm),
        sample_(gemm.range ? gemm.At(options.size) : gemm),
        device_(DeviceOf(gpu.description())),
        options_(options),
        compiler_(compiler),
        gpu_(gpu) {}

  absl::StatusOr<v1::TuneResult> Run() {
    result_.set_gpu_model(gpu_.description().model());
    result_.set_cublas_microseconds(options_.earlier.cublas_microseconds());
    if (gemm_.trivial()) return RunTrivial();

    harness_ = Build(HarnessKernel(gemm_, device_));
    if (options_.configs.empty()) AddTopRanked();
    for (const v1::Config& config : options_.configs) AddCallersConfig(config);
    KC_RETURN_IF_ERROR(AdaptToSharing());
    KC_RETURN_IF_ERROR(MeasureWaiting());
    if (options_.refine && options_.configs.empty()) KC_RETURN_IF_ERROR(Refine());
    if (options_.benchmarks) KC_RETURN_IF_ERROR(RunFinal());
    KC_RETURN_IF_ERROR(Conclude());
    if (options_.configs.empty()) KC_RETURN_IF_ERROR(ChooseChainedPlan());
    return result_;
  }

 private:
  absl::StatusOr<v1::TuneResult> RunTrivial() {
    Candidate only;
    Build(DraftTrivialPlan(gemm_, device_), only);
    KC_ASSIGN_OR_RETURN(*result_.mutable_plan(), Complete(only));
    return result_;
  }

  // Kernels that are already compiled cost little to try, so they do not count as compiles.
  void AddTopRanked() {
    std::vector<Tiling> ranked = RankedTilings(gemm_, device_);
    ranked.resize(std::min<size_t>(ranked.size(), options_.max_candidates));
    for (const Tiling& tiling : ranked) {
      if (candidates_.empty() || result_.compiled() < options_.max_compiles ||
          compiler_.Find(MultiplyKernel(gemm_, device_, tiling))) {
        Add(tiling);
      }
    }
  }

  absl::Status AdaptToSharing() {
    const auto first = std::ranges::find_if(candidates_, &Candidate::waiting);
    if (first == candidates_.end()) return absl::OkStatus();
    KC_RETURN_IF_ERROR(Report(v1::Job::SEARCHING));
    KC_RETURN_IF_ERROR(Prepare());
    if (gpu_.time_slice() == 0) return absl::OkStatus();
    if (options_.must_fit_time_slice && first->estimate > kUsablePartOfSlice * gpu_.time_slice()) {
      return absl::OutOfRangeError("the GEMM takes longer than a time slice on the shared GPU");
    }
    if (options_.configs.empty() && candidates_.size() > kMaxSharedCandidates) {
      candidates_.resize(kMaxSharedCandidates);
    }
    return absl::OkStatus();
  }

  void AddCallersConfig(const v1::Config& config) {
    const absl::StatusOr<Tiling> tiling = Tiling::From(gemm_, device_, config);
    if (tiling.ok()) return Add(*tiling);
    v1::Timing& timing = candidates_.emplace_back().timing;
    *timing.mutable_config() = config;
    timing.set_skip_reason(std::string(Message(tiling.status())));
  }

  void Add(const Tiling& tiling) {
    const std::string name = ConfigName(tiling.config);
    if (std::ranges::count(candidates_, name, &Candidate::name) > 0) return;
    Candidate& candidate = candidates_.emplace_back();
    candidate.name = name;
    candidate.tiling = tiling;
    candidate.estimate = EstimateMicroseconds(
        sample_, device_, Tiling::From(sample_, device_, tiling.config).value_or(tiling));
    *candidate.timing.mutable_config() = tiling.config;
    for (const v1::Timing& earlier : options_.earlier.timings()) {
      if (!(earlier.microseconds() > 0) || ConfigName(earlier.config()) != name) continue;
      candidate.timing = earlier;
      candidate.from_earlier = true;
      return;
    }
    Build(DraftPlan(gemm_, device_, tiling), candidate);
  }

  void Build(Draft draft, Candidate& candidate) {
    candidate.plan = std::move(draft.plan);
    for (const Kernel& kernel : draft.kernels) candidate.cubins.push_back(Build(kernel));
  }

  Cubin Build(const Kernel& kernel) {
    if (std::optional<Cubin> cubin = compiler_.Find(kernel)) return *std::move(cubin);
    result_.set_compiled(result_.compiled() + 1);
    return compiler_.Compile(kernel);
  }

  // Waits for the candidate's cubins.
  static absl::StatusOr<v1::Plan> Complete(const Candidate& candidate) {
    v1::Plan plan = candidate.plan;
    for (int i = 0; i < plan.steps_size(); ++i) {
      KC_ASSIGN_OR_RETURN(*plan.mutable_steps(i)->mutable_cubin(), candidate.cubins[i].get());
    }
    return plan;
  }

  // Measures candidates as their cubins arrive.
  absl::Status MeasureWaiting() {
    while (true) {
      KC_RETURN_IF_ERROR(Report(v1::Job::SEARCHING));
      const auto first = std::ranges::find_if(candidates_, &Candidate::waiting);
      if (first == candidates_.end()) return absl::OkStatus();
      KC_RETURN_IF_ERROR(Prepare());
      const auto ready = std::find_if(first, candidates_.end(), [](const Candidate& c) {
        return c.waiting() && std::ranges::all_of(c.cubins, Ready);
      });
      if (ready == candidates_.end()) {
        absl::SleepFor(absl::Milliseconds(2));
        continue;
      }
      result_.set_measured(result_.measured() + 1);
      Measure(*ready);
    }
  }

  absl::Status Prepare() {
    if (gpu_.prepared()) return absl::OkStatus();
    KC_RETURN_IF_ERROR(gpu_.Open());  // While the harness compiles.
    worker::Prepare request;
    *request.mutable_problem() = sample_.problem;
    if (gemm_.range) request.set_workspace_size(LargestWorkspace());
    KC_ASSIGN_OR_RETURN(*request.mutable_harness_cubin(), harness_.get());
    request.set_expected_microseconds(std::ranges::find_if(candidates_, [](const Candidate& c) {
                                        return c.tiling.has_value();
                                      })->estimate);
    ++session_;
    return gpu_.Prepare(std::move(request));
  }

  uint64_t LargestWorkspace() const {
    uint64_t largest = 0;
    for (const Candidate& candidate : candidates_) {
      for (const v1::Plan::Requirement& need : candidate.plan.requirements()) {
        if (need.buffer() == v1::Plan::WORKSPACE) largest = std::max(largest, need.size());
      }
    }
    return largest;
  }

  void Measure(Candidate& candidate) {
    const absl::StatusOr<double> time = [&]() -> absl::StatusOr<double> {
      worker::Measure request;
      request.set_name(candidate.name);
      KC_ASSIGN_OR_RETURN(*request.mutable_plan(), Complete(candidate));
      request.set_open_size(options_.size);
      return gpu_.Measure(std::move(request), candidate.estimate);
    }();
    candidate.session = session_;
    candidate.timing.set_microseconds(time.value_or(0));
    candidate.timing.set_skip_reason(std::string(Message(time.status())));
  }

  // Coordinate descent.
  absl::Status Refine() {
    const Candidate* center = nullptr;
    for (int round = 0; round < kMaxRefinements && center != &Best() && Best().timed(); ++round) {
      center = &Best();
      for (const Tiling& tiling : Neighbors(gemm_, device_, *center->tiling)) Add(tiling);
      KC_RETURN_IF_ERROR(MeasureWaiting());
    }
    return absl::OkStatus();
  }

  Candidate& Best() { return *std::ranges::min_element(candidates_, {}, &Candidate::rank); }

  // Returns the fastest of `pool`, with their plans loaded in the GPU process.
  absl::StatusOr<std::vector<Candidate*>> SelectFastest(std::vector<Candidate*> pool,
                                                        BenchmarkRules rules) {
    while (true) {
      std::erase_if(pool, [](Candidate* c) { return !c->timed() || c->from_earlier; });
      if (pool.empty()) return pool;
      std::ranges::stable_sort(pool, {}, &Candidate::estimate);
      const auto others = pool.begin() + std::min(pool.size(), rules.top_ranked);
      std::ranges::stable_sort(others, pool.end(), {}, &Candidate::rank);
      const double limit =
          std::ranges::min(pool, {}, &Candidate::rank)->timing.microseconds() * rules.margin;
      std::vector<Candidate*> selected(pool.begin(),
                                       pool.begin() + std::min(pool.size(), rules.max_selected));
      std::erase_if(selected, [&](Candidate* c) { return c->timing.microseconds() > limit; });

      // A candidate that took the process down took the others' plans with it.
      KC_RETURN_IF_ERROR(Prepare());
      const auto lost =
          std::ranges::find_if(selected, [&](Candidate* c) { return c->session != session_; });
      if (lost == selected.end()) return selected;
      Measure(**lost);
    }
  }

  // Narrows `pool` to the selected candidates, and times them alternately with the baseline.
  absl::Status Benchmark(std::vector<Candidate*>& pool, BenchmarkRules rules) {
    KC_RETURN_IF_ERROR(Report(v1::Job::RACING));
    if (gpu_.time_slice() > 0)
      rules.max_selected = std::min(rules.max_selected, kMaxSharedSelected);
    KC_ASSIGN_OR_RETURN(pool, SelectFastest(pool, rules));
    if (pool.empty()) return absl::OkStatus();
    worker::Race request;
    request.set_rounds(rules.rounds);
    for (const Candidate* candidate : pool) request.add_names(candidate->name);
    KC_ASSIGN_OR_RETURN(const worker::Response benchmark,
                        gpu_.Benchmark(request, pool.back()->timing.microseconds()));

    // Clocks drift between jobs, so an earlier one's times compare only by way of cuBLAS.
    const double now = benchmark.cublas_microseconds(),
                 then = options_.earlier.cublas_microseconds();
    const double scale = now > 0 && then > 0 ? then / now : 1;
    result_.set_cublas_microseconds(then > 0 ? then : now);
    result_.set_disturbed(benchmark.disturbed());
    for (size_t i = 0; i < pool.size(); ++i)
      pool[i]->timing.set_microseconds(benchmark.microseconds(i) * scale);
    return absl::OkStatus();
  }

  absl::Status RunFinal() {
    for (int attempt = 1;; ++attempt) {
      std::vector<Candidate*> pool;
      for (Candidate& candidate : candidates_) pool.push_back(&candidate);
      absl::Status status =
          pool.size() > kFinal.max_selected ? Benchmark(pool, kPreliminary) : absl::OkStatus();
      if (status.ok()) status = Benchmark(pool, kFinal);
      if (attempt < kTriesAtFinal && (absl::IsInternal(status) || result_.disturbed())) continue;
      for (Candidate* finalist : pool) finalist->timing.set_finalist(true);
      return status;
    }
  }

  absl::Status Conclude() {
    std::ranges::stable_sort(candidates_, {}, &Candidate::rank);
    Candidate& winner = candidates_.front();
    if (!winner.timed()) {
      return NoneWorks(absl::StatusCode::kInternal, winner.timing.config(),
                       winner.timing.skip_reason());
    }
    if (winner.from_earlier) Build(DraftPlan(gemm_, device_, *winner.tiling), winner);
    KC_ASSIGN_OR_RETURN(*result_.mutable_plan(), Complete(winner));
    const double speedup = result_.cublas_microseconds() / winner.timing.microseconds();
    // A caller who names configs for a weight gradient gets one of them, never cuDNN.
    const bool may_prefer_baseline = gemm_.problem.has_matmul() || options_.configs.empty();
    result_.mutable_plan()->set_prefer_cublas(may_prefer_baseline &&
                                              PreferBaseline(gemm_, speedup, gpu_));
    for (const Candidate& candidate : candidates_) *result_.add_timings() = candidate.timing;
    return absl::OkStatus();
  }

  // Sets `chained_plan`, unless the winner is also the best choice among a model's other kernels.
  absl::Status ChooseChainedPlan() {
    v1::TuneResult first = result_;
    const bool is_sensitive = Best().tiling->IsSensitiveToPdl(device_);
    std::deque<Candidate> entrants;
    if (is_sensitive) {
      KC_ASSIGN_OR_RETURN(entrants, InsensitiveToPdl());
    } else {
      std::ranges::copy_if(candidates_, std::back_inserter(entrants), [&](const Candidate& c) {
        return c.timing.finalist() && !c.tiling->IsSensitiveToPdl(device_);
      });
    }
    std::vector<Candidate*> pool;
    for (Candidate& candidate : entrants) {
      candidate.timing.clear_finalist();
      pool.push_back(&candidate);
    }
    if (is_sensitive) KC_RETURN_IF_ERROR(Benchmark(pool, kFinal));
    first.set_disturbed(first.disturbed() || result_.disturbed());

    if (!pool.empty()) {
      std::ranges::stable_sort(pool, {}, &Candidate::rank);
      const Candidate* const fastest = pool.front();
      const auto loses = [&](const Candidate* c) {
        return PreferBaseline(gemm_, result_.cublas_microseconds() / c->timing.microseconds(),
                              gpu_);
      };
      const bool wins_alone = !loses(fastest);
      std::erase_if(pool, loses);
      if (MayOverlapCollectives(*fastest)) KC_RETURN_IF_ERROR(DropLosersBesideCollectives(pool));
      const Candidate* const chosen = pool.empty() ? fastest : pool.front();
      if (is_sensitive || chosen != fastest || (wins_alone && pool.empty())) {
        KC_ASSIGN_OR_RETURN(*first.mutable_chained_plan(), Complete(*chosen));
        first.mutable_chained_plan()->set_prefer_cublas(pool.empty());
      }
    }
    result_ = std::move(first);
    return absl::OkStatus();
  }

  // The plans whose speed does not depend on the kernel before them: the candidates that are not
  // sensitive to PDL, and the winner with PDL turned off.
  absl::StatusOr<std::deque<Candidate>> InsensitiveToPdl() {
    std::deque<Candidate> insensitive = {Best()};
    insensitive.front().name += " late";
    insensitive.front().plan.mutable_steps(0)->clear_early_start();
    KC_RETURN_IF_ERROR(Prepare());
    Measure(insensitive.front());
    std::ranges::copy_if(candidates_, std::back_inserter(insensitive), [&](const Candidate& c) {
      return c.timed() && !c.tiling->IsSensitiveToPdl(device_);
    });
    return insensitive;
  }

  bool MayOverlapCollectives(const Candidate& candidate) const {
    return gemm_.problem.has_matmul() && result_.cublas_microseconds() > 0 &&
           std::min(gemm_.m, gemm_.n) > kMostDecodedRows &&
           candidate.timing.microseconds() >= kLeastOverlappedMicroseconds;
  }

  // Keeps the order of the rest.
  absl::Status DropLosersBesideCollectives(std::vector<Candidate*>& pool) {
    for (const int held : kHeldMultiprocessors) {
      if (pool.empty() || 2 * held > device_.multiprocessors) continue;
      KC_RETURN_IF_ERROR(Report(v1::Job::RACING));
      KC_RETURN_IF_ERROR(Prepare());
      worker::Race request;
      request.set_rounds(kRoundsBesideCollectives);
      request.set_held_multiprocessors(held);
      for (Candidate* candidate : pool) {
        if (candidate->session != session_) {
          Candidate again = *candidate;  // Its time stays that of the final benchmark.
          Measure(again);
          candidate->session = session_;
        }
        request.add_names(candidate->name);
      }
      KC_ASSIGN_OR_RETURN(const worker::Response benchmark,
                          gpu_.Benchmark(request, pool.back()->timing.microseconds()));
      std::vector<Candidate*> kept;
      for (size_t i = 0; i < pool.size(); ++i) {
        const double speedup = benchmark.cublas_microseconds() / benchmark.microseconds(i);
        if (speedup >= kMinSpeedupBesideCollectives) kept.push_back(pool[i]);
      }
      pool = std::move(kept);
    }
    return absl::OkStatus();
  }

  // Returns once the GPU may be used.
  absl::Status Report(v1::Job::State state) const {
    const int waiting = std::ranges::count_if(candidates_, &Candidate::waiting);
    for (;; absl::SleepFor(absl::Milliseconds(20))) {
      if (options_.on_progress) {
        KC_RETURN_IF_ERROR(
            options_.on_progress(state, candidates_.size() - waiting, candidates_.size()));
      }
      if (!gpu_.is_throttled()) return absl::OkStatus();
    }
  }

  const Gemm& gemm_;
  const Gemm sample_;  // What is run: the same, or one GEMM of a range.
  const Device device_;
  const SearchOptions& options_;
  Compiler& compiler_;
  Gpu& gpu_;

  Cubin harness_;
  std::deque<Candidate> candidates_;
  int session_ = 0;
  v1::TuneResult result_;
};

}  // namespace

absl::Status CheckConfigs(const Gemm& gemm, const Device& device,
                          const std::vector<v1::Config>& configs) {
  const auto check = [&](const v1::Config& config) {
    return Tiling::From(gemm, device, config).status();
  };
  if (configs.empty() || gemm.trivial() ||
      std::ranges::any_of(configs, [&](const v1::Config& config) { return check(config).ok(); })) {
    return absl::OkStatus();
  }
  return NoneWorks(absl::StatusCode::kInvalidArgument, configs[0], Message(check(configs[0])));
}

bool PreferBaseline(const Gemm& gemm, double speedup, const Gpu& gpu) {
  const double least = gpu.time_slice() > 0 ? kMinSharedSpeedup : kMinSpeedup;
  return speedup > 0 && speedup < (gemm.problem.has_matmul() ? least : kMinSpeedupOverCudnn);
}

absl::StatusOr<v1::TuneResult> Search(const Gemm& gemm, const SearchOptions& options,
                                      Compiler& compiler, Gpu& gpu) {
  const absl::Time start = absl::Now();
  const absl::Cleanup release = [&] { gpu.Release(); };
  KC_ASSIGN_OR_RETURN(v1::TuneResult result, Searcher(gemm, options, compiler, gpu).Run());
  *result.mutable_tuning_time() = ToProto(absl::Now() - start);
  return result;
}

}  // namespace kerncache::tuner
