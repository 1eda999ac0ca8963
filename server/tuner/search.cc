#include "server/tuner/search.h"

#include <algorithm>
#include <deque>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"
#include "kernels/names.h"
#include "kernels/plan.h"
#include "kernels/space.h"
#include "server/tuner/baseline.h"
#include "server/tuner/candidates.h"
#include "server/tuner/chained_plan.h"

namespace kerncache::tuner {
namespace {

// On a shared GPU, where each takes a tenth of a second of our share.
constexpr size_t kMaxSharedCandidates = 16;
constexpr double kUsablePartOfSlice = 0.6;

constexpr int kTriesAtFinal = 3;
constexpr int kMaxRefinements = 6;

absl::Status NoneWorks(absl::StatusCode code, const v1::Config& first, std::string_view reason) {
  return {code, fmt::format("no config works; {}: {}", ConfigName(first), reason)};
}

class Searcher {
 public:
  Searcher(const Gemm& gemm, const SearchOptions& options, Compiler& compiler, Gpu& gpu)
      : gemm_(gemm),
        options_(options),
        compiler_(compiler),
        gpu_(gpu),
        candidates_(gemm, options, compiler, gpu),
        device_(candidates_.device()) {}

  absl::StatusOr<v1::TuneResult> Run() {
    result_.set_gpu_model(gpu_.description().model());
    result_.set_cublas_microseconds(options_.earlier.cublas_microseconds());
    KC_RETURN_IF_ERROR(gemm_.trivial() ? MakeTrivialPlan() : FindPlans());
    result_.set_compiled(candidates_.compiled());
    result_.set_measured(candidates_.measured());
    return result_;
  }

 private:
  absl::Status MakeTrivialPlan() {
    Candidate only;
    candidates_.Build(DraftTrivialPlan(gemm_, device_), only);
    KC_ASSIGN_OR_RETURN(*result_.mutable_plan(), only.CompletePlan());
    return absl::OkStatus();
  }

  absl::Status FindPlans() {
    candidates_.BuildHarness();
    if (options_.configs.empty()) AddTopRanked();
    for (const v1::Config& config : options_.configs) AddCallersConfig(config);
    KC_RETURN_IF_ERROR(AdaptToSharing());
    KC_RETURN_IF_ERROR(candidates_.MeasureWaiting());
    if (options_.refine && options_.configs.empty()) KC_RETURN_IF_ERROR(Refine());
    if (options_.benchmarks) KC_RETURN_IF_ERROR(RunFinal());
    KC_RETURN_IF_ERROR(Conclude());
    if (options_.configs.empty()) return ChooseChainedPlan(candidates_, result_);
    if (options_.checks_beside_collectives) return CheckBesideCollectives(candidates_, result_);
    return absl::OkStatus();
  }

  // Kernels that are already compiled cost little to try, so they do not count as compiles.
  void AddTopRanked() {
    std::vector<Tiling> ranked = RankedTilings(gemm_, device_);
    ranked.resize(std::min<size_t>(ranked.size(), options_.max_candidates));
    for (const Tiling& tiling : ranked) {
      if (candidates_.all().empty() || candidates_.compiled() < options_.max_compiles ||
          compiler_.Find(MultiplyKernel(gemm_, device_, tiling))) {
        candidates_.Add(tiling);
      }
    }
  }

  void AddCallersConfig(const v1::Config& config) {
    const absl::StatusOr<Tiling> tiling = Tiling::From(gemm_, device_, config);
    if (tiling.ok()) return candidates_.Add(*tiling);
    v1::Timing& timing = candidates_.all().emplace_back().timing;
    *timing.mutable_config() = config;
    timing.set_skip_reason(std::string(Message(tiling.status())));
  }

  absl::Status AdaptToSharing() {
    std::deque<Candidate>& all = candidates_.all();
    const auto first = std::ranges::find_if(all, &Candidate::waiting);
    if (first == all.end()) return absl::OkStatus();
    KC_RETURN_IF_ERROR(candidates_.Report(v1::Job::SEARCHING));
    KC_RETURN_IF_ERROR(candidates_.Prepare());
    if (gpu_.time_slice() == 0) return absl::OkStatus();
    if (options_.must_fit_time_slice && first->estimate > kUsablePartOfSlice * gpu_.time_slice()) {
      return absl::OutOfRangeError("the GEMM takes longer than a time slice on the shared GPU");
    }
    if (options_.configs.empty() && all.size() > kMaxSharedCandidates) {
      all.resize(kMaxSharedCandidates);
    }
    return absl::OkStatus();
  }

  // Coordinate descent.
  absl::Status Refine() {
    const Candidate* center = nullptr;
    for (int round = 0; round < kMaxRefinements; ++round) {
      if (center == &candidates_.Best() || !candidates_.Best().timed()) break;
      center = &candidates_.Best();
      for (const Tiling& tiling : Neighbors(gemm_, device_, *center->tiling)) {
        candidates_.Add(tiling);
      }
      KC_RETURN_IF_ERROR(candidates_.MeasureWaiting());
    }
    return absl::OkStatus();
  }

  absl::Status Benchmark(std::vector<Candidate*>& pool, BenchmarkRules rules) {
    KC_ASSIGN_OR_RETURN(const Baseline baseline, candidates_.Benchmark(pool, rules));
    result_.set_cublas_microseconds(baseline.microseconds);
    result_.set_disturbed(baseline.disturbed);
    return absl::OkStatus();
  }

  absl::Status RunFinal() {
    for (int attempt = 1;; ++attempt) {
      std::vector<Candidate*> pool;
      for (Candidate& candidate : candidates_.all()) pool.push_back(&candidate);
      absl::Status status =
          pool.size() > kFinal.max_selected ? Benchmark(pool, kPreliminary) : absl::OkStatus();
      if (status.ok()) status = Benchmark(pool, kFinal);
      if (attempt < kTriesAtFinal && (absl::IsInternal(status) || result_.disturbed())) continue;
      for (Candidate* finalist : pool) finalist->timing.set_finalist(true);
      return status;
    }
  }

  absl::Status Conclude() {
    std::ranges::stable_sort(candidates_.all(), {}, &Candidate::rank);
    Candidate& winner = candidates_.all().front();
    if (!winner.timed()) {
      return NoneWorks(absl::StatusCode::kInternal, winner.timing.config(),
                       winner.timing.skip_reason());
    }
    if (winner.from_earlier) candidates_.Build(DraftPlan(gemm_, device_, *winner.tiling), winner);
    KC_ASSIGN_OR_RETURN(*result_.mutable_plan(), winner.CompletePlan());
    const double speedup = result_.cublas_microseconds() / winner.microseconds();
    // A caller who names configs for a weight gradient gets one of them, never cuDNN.
    const bool may_prefer_baseline = gemm_.problem.has_matmul() || options_.configs.empty();
    result_.mutable_plan()->set_prefer_cublas(may_prefer_baseline &&
                                              PreferBaseline(gemm_, speedup, gpu_));
    for (const Candidate& candidate : candidates_.all()) *result_.add_timings() = candidate.timing;
    return absl::OkStatus();
  }

  const Gemm& gemm_;
  const SearchOptions& options_;
  Compiler& compiler_;
  Gpu& gpu_;
  Candidates candidates_;
  const Device& device_;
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

absl::StatusOr<v1::TuneResult> Search(const Gemm& gemm, const SearchOptions& options,
                                      Compiler& compiler, Gpu& gpu) {
  const absl::Time start = absl::Now();
  const absl::Cleanup release = [&] { gpu.Release(); };
  KC_ASSIGN_OR_RETURN(v1::TuneResult result, Searcher(gemm, options, compiler, gpu).Run());
  *result.mutable_tuning_time() = ToProto(absl::Now() - start);
  return result;
}

}  // namespace kerncache::tuner
