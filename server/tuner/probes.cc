#include "server/tuner/probes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "common/status.h"
#include "common/time.h"
#include "kernels/cost_model.h"
#include "kernels/names.h"
#include "kernels/space.h"
#include "server/tuner/baseline.h"

namespace kerncache::tuner {
namespace {

// Where in a range, on a logarithmic scale, its configs are benchmarked. The largest size comes
// first, as it shows whether they fit in a time slice.
constexpr double kProbePositions[] = {5.0 / 6, 3.0 / 6, 1.0 / 6};
constexpr size_t kRangeCandidates = 12;
// The baseline serves a range if our kernel's speedup is below this at any probe.
constexpr double kMinSpeedupAtProbe = 0.97;

// Odd, since a range mostly serves sizes that no tile divides.
std::vector<int64_t> ProbeSizes(const Range& range) {
  std::vector<int64_t> sizes;
  for (const double position : kProbePositions) {
    const int64_t size = range.least * std::pow(1.0 * range.most / range.least, position);
    sizes.push_back(std::min(size | 1, range.most));
  }
  return sizes;
}

// The configs that the cost model ranks best over the whole range.
std::vector<v1::Config> TopRankedForRange(const Gemm& gemm, const Device& device) {
  std::vector<Gemm> probes;
  for (const int64_t size : ProbeSizes(*gemm.range)) probes.push_back(gemm.At(size));
  std::multimap<double, v1::Config> by_cost;
  for (const Tiling& tiling : RankedTilings(gemm, device)) {
    double cost = 1;
    for (const Gemm& probe : probes) {
      const Tiling there = Tiling::From(probe, device, tiling.config).value_or(tiling);
      cost *= EstimateMicroseconds(probe, device, there);
    }
    by_cost.emplace(cost, tiling.config);
  }
  std::vector<v1::Config> top_ranked;
  for (const auto& [cost, config] : by_cost) {
    if (top_ranked.size() < kRangeCandidates) top_ranked.push_back(config);
  }
  return top_ranked;
}

// Returns the same problem with about half the work, and the same strides and alignment.
std::optional<Gemm> Halved(const Gemm& gemm) {
  const auto half = [vector = gemm.scaled() ? 16 : 8](int64_t size) {
    return size < 2 * vector ? size / 2 : size / 2 / vector * vector + size % vector;
  };
  v1::Problem problem = gemm.problem;
  if (problem.has_conv2d_weight_grad()) {
    problem.mutable_conv2d_weight_grad()->set_batch(gemm.summed_batches / 2);
  } else {
    v1::Matmul& matmul = *problem.mutable_matmul();
    const int64_t largest = std::max({gemm.m, gemm.n, gemm.k});
    const bool fewer_groups = gemm.groups && gemm.groups->count > 1;  // Each keeps its size.
    matmul.set_m_groups(CeilDiv(matmul.m_groups(), 2));
    matmul.set_k_groups(CeilDiv(matmul.k_groups(), 2));
    if (matmul.batch() > 1) {
      matmul.set_batch(gemm.batch / 2);
    } else if (fewer_groups ? gemm.grouped(Range::kM) : gemm.m == largest) {
      matmul.set_m(half(gemm.m));
      matmul.set_least_m(CeilDiv(matmul.least_m(), 2));
    } else if (!fewer_groups && gemm.n == largest) {
      matmul.set_n(half(gemm.n));
    } else {
      matmul.set_k(half(gemm.k));
      matmul.set_least_k(CeilDiv(matmul.least_k(), 2));
    }
  }
  absl::StatusOr<Gemm> halved = Gemm::From(problem);
  if (!halved.ok() || halved->trivial()) return std::nullopt;
  return *std::move(halved);
}

double MicrosecondsOf(const v1::TuneResult& result, const v1::Config& config) {
  const std::string name = ConfigName(config);
  for (const v1::Timing& timing : result.timings()) {
    if (ConfigName(timing.config()) == name) return timing.microseconds();
  }
  return 0;
}

class Prober {
 public:
  Prober(const SearchOptions& options, Compiler& compiler, Gpu& gpu)
      : options_(options), compiler_(compiler), gpu_(gpu) {
    options_.earlier.Clear();
  }

  absl::StatusOr<v1::TuneResult> Run(const Gemm& gemm) {
    const absl::Time start = absl::Now();
    KC_ASSIGN_OR_RETURN(v1::TuneResult result, Rank(gemm));
    if (gemm.range || shrunk_) KC_RETURN_IF_ERROR(AddCheckedPlan(gemm, result));
    result.set_compiled(compiled_);
    result.set_measured(measured_);
    *result.mutable_tuning_time() = ToProto(absl::Now() - start);
    return result;
  }

 private:
  // Of the result's plans, only `prefer_cublas` is sure to be for `gemm`.
  absl::StatusOr<v1::TuneResult> Rank(const Gemm& gemm) {
    const std::optional<Gemm> halved = Halved(gemm);
    SearchOptions options = options_;
    options.must_fit_time_slice = halved && options.configs.empty();
    absl::StatusOr<v1::TuneResult> result =
        gemm.range ? RankOverRange(gemm, options) : CountedSearch(gemm, options);
    if (!halved || !absl::IsOutOfRange(result.status())) return result;

    shrunk_ = true;
    KC_ASSIGN_OR_RETURN(v1::TuneResult smaller, Rank(*halved));
    smaller.clear_wins_by_host_time();
    const double scale = gemm.operations() / halved->operations();
    smaller.set_cublas_microseconds(smaller.cublas_microseconds() * scale);
    for (v1::Timing& timing : *smaller.mutable_timings()) {
      timing.set_microseconds(timing.microseconds() * scale);
    }
    return smaller;
  }

  // Times are geometric means over the probes.
  absl::StatusOr<v1::TuneResult> RankOverRange(const Gemm& gemm, SearchOptions options) {
    if (options.configs.empty())
      options.configs = TopRankedForRange(gemm, DeviceOf(gpu_.description()));
    std::vector<v1::TuneResult> benchmarks;
    for (const int64_t size : ProbeSizes(*gemm.range)) {
      options.size = size;
      KC_ASSIGN_OR_RETURN(benchmarks.emplace_back(), CountedSearch(gemm, options));
    }
    const auto mean = [&](auto time_in) {
      double product = 1;
      for (const v1::TuneResult& benchmark : benchmarks) product *= time_in(benchmark);
      return std::pow(product, 1.0 / benchmarks.size());
    };

    v1::TuneResult result = benchmarks.front();
    result.set_disturbed(std::ranges::any_of(benchmarks, &v1::TuneResult::disturbed));
    result.set_cublas_microseconds(
        mean([](const auto& benchmark) { return benchmark.cublas_microseconds(); }));
    for (v1::Timing& timing : *result.mutable_timings()) {
      timing.set_microseconds(
          mean([&](const auto& benchmark) { return MicrosecondsOf(benchmark, timing.config()); }));
      timing.set_finalist(timing.microseconds() > 0);
      if (!timing.finalist() && timing.skip_reason().empty()) {
        timing.set_skip_reason("it fails at some sizes");
      }
    }
    const auto rank = [](const v1::Timing& t) {
      return std::pair(!t.finalist(), t.microseconds());
    };
    std::stable_sort(result.mutable_timings()->begin(), result.mutable_timings()->end(),
                     [&](const auto& a, const auto& b) { return rank(a) < rank(b); });

    const v1::Timing& best = result.timings(0);
    if (!best.finalist()) return absl::InternalError("no config works at every size of the range");
    const bool loses_somewhere =
        std::ranges::any_of(benchmarks, [&](const v1::TuneResult& benchmark) {
          const double speedup =
              benchmark.cublas_microseconds() / MicrosecondsOf(benchmark, best.config());
          return speedup > 0 && speedup < kMinSpeedupAtProbe;
        });
    result.mutable_plan()->set_prefer_cublas(
        loses_somewhere ||
        PreferBaseline(gemm, result.cublas_microseconds() / best.microseconds(), gpu_));
    if (options_.configs.empty()) KC_RETURN_IF_ERROR(CheckRangeBesideCollectives(gemm, result));
    return result;
  }

  absl::Status CheckRangeBesideCollectives(const Gemm& gemm, v1::TuneResult& result) {
    SearchOptions options = OnlyTheWinner(result);
    options.checks_beside_collectives = true;
    const double baseline = result.cublas_microseconds();
    bool wins = !result.plan().prefer_cublas();
    // What PDL saves is too little to count on at every size, when these times are averages.
    bool wins_by_host_time =
        WinsByHostTime(gemm, result.timings(0).microseconds(), baseline, /*has_pdl=*/false);
    for (const int64_t size : ProbeSizes(*gemm.range)) {
      if (baseline == 0 || !(wins || wins_by_host_time)) break;
      options.size = size;
      KC_ASSIGN_OR_RETURN(const v1::TuneResult checked, CountedSearch(gemm, options));
      wins = wins && !checked.chained_plan().prefer_cublas();
      wins_by_host_time = wins_by_host_time && checked.wins_by_host_time();
    }
    if (!wins) result.mutable_chained_plan()->set_prefer_cublas(true);
    result.set_wins_by_host_time(wins_by_host_time);
    return absl::OkStatus();
  }

  SearchOptions OnlyTheWinner(const v1::TuneResult& result) const {
    SearchOptions options = options_;
    options.configs = {result.timings(0).config()};
    options.benchmarks = false;
    return options;
  }

  absl::Status AddCheckedPlan(const Gemm& gemm, v1::TuneResult& result) {
    SearchOptions options = OnlyTheWinner(result);
    const bool prefer_baseline = result.plan().prefer_cublas();
    for (const int64_t size :
         gemm.range ? std::vector{gemm.range->least, gemm.range->most} : std::vector<int64_t>{0}) {
      options.size = size;
      KC_ASSIGN_OR_RETURN(const v1::TuneResult checked, CountedSearch(gemm, options));
      *result.mutable_plan() = checked.plan();
    }
    result.mutable_plan()->set_prefer_cublas(prefer_baseline);
    // Only the winner has been checked at this size, so a model gets that or the baseline.
    const bool does_not_suit_models = result.has_chained_plan();
    result.clear_chained_plan();
    if (does_not_suit_models && !prefer_baseline) {
      *result.mutable_chained_plan() = result.plan();
      result.mutable_chained_plan()->set_prefer_cublas(true);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<v1::TuneResult> CountedSearch(const Gemm& gemm, const SearchOptions& options) {
    KC_ASSIGN_OR_RETURN(v1::TuneResult result, Search(gemm, options, compiler_, gpu_));
    compiled_ += result.compiled();
    measured_ += result.measured();
    return result;
  }

  SearchOptions options_;
  Compiler& compiler_;
  Gpu& gpu_;
  bool shrunk_ = false;
  int compiled_ = 0, measured_ = 0;
};

}  // namespace

absl::StatusOr<v1::TuneResult> SearchWithProbes(const Gemm& gemm, const SearchOptions& options,
                                                Compiler& compiler, Gpu& gpu) {
  if (gemm.trivial() || (!gemm.range && !options.configs.empty())) {
    return Search(gemm, options, compiler, gpu);
  }
  return Prober(options, compiler, gpu).Run(gemm);
}

}  // namespace kerncache::tuner
