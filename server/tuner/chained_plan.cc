#include "server/tuner/chained_plan.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "common/log.h"
#include "common/status.h"
#include "kernels/names.h"
#include "server/tuner/baseline.h"

namespace kerncache::tuner {
namespace {

// With fewer multiprocessors the tiles fall into other waves, which may suit the baseline better.
constexpr int kHeldMultiprocessors[] = {16, 32, 8};

// The candidates are benchmarked in groups, the fastest first, until one of them fares everywhere
// as the winner does on the whole GPU.
struct Effort {
  int groups;
  int without_pdl;  // How many of those that are sensitive to PDL enter with it turned off.
};
constexpr Effort kOnIdleGpu = {.groups = 6, .without_pdl = 4};
constexpr Effort kOnSharedGpu = {.groups = 2, .without_pdl = 1};
// A later group takes no candidate whose brief timing was slower than the baseline by more.
constexpr double kErrorOfBriefTiming = 1.02;

bool HasPdl(const Candidate& candidate) { return candidate.plan.steps(0).early_start(); }

bool IsSensitiveToPdl(const Candidates& candidates, const Candidate& candidate) {
  return candidate.tiling->IsSensitiveToPdl(candidates.device());
}

// How a candidate has fared against the baseline in all of its benchmarks so far.
struct Standing {
  void AddHeld(const Gemm& gemm, double ours, double baseline) {
    const bool keeps_up = KeepsUpBesideCollectives(ours, baseline);
    wins = wins && keeps_up;
    wins_by_host_time =
        wins_by_host_time && (keeps_up || WinsByHostTime(gemm, ours, baseline, HasPdl(*candidate)));
  }
  int merit() const { return wins ? 2 : wins_by_host_time ? 1 : 0; }
  bool is_out() const { return merit() == 0; }

  Candidate* candidate;
  bool wins;
  bool wins_by_host_time;
};

Standing StandingAlone(const Candidates& candidates, Candidate& candidate, double baseline) {
  const Gemm& gemm = candidates.gemm();
  const double ours = candidate.microseconds();
  return {.candidate = &candidate,
          .wins = !PreferBaseline(gemm, baseline / ours, candidates.gpu()),
          .wins_by_host_time = WinsByHostTime(gemm, ours, baseline, HasPdl(candidate))};
}

absl::Status BenchmarkBesideCollectives(Candidates& candidates, std::vector<Standing>& standings) {
  for (const int held : kHeldMultiprocessors) {
    std::vector<Candidate*> pool;
    for (const Standing& each : standings) {
      if (!each.is_out()) pool.push_back(each.candidate);
    }
    if (pool.empty() || 2 * held > candidates.device().multiprocessors) continue;
    KC_ASSIGN_OR_RETURN(const worker::Response times, candidates.BenchmarkWithHeld(pool, held));
    auto ours = times.microseconds().begin();
    for (Standing& each : standings) {
      if (each.is_out()) continue;
      Log(LogLevel::kDebug,
          "{} as {}: {:.1f} us alone; with {} held {:.1f}, and the baseline {:.1f}",
          ProblemName(candidates.gemm().problem), each.candidate->name,
          each.candidate->microseconds(), held, *ours, times.cublas_microseconds());
      each.AddHeld(candidates.gemm(), *ours++, times.cublas_microseconds());
    }
  }
  return absl::OkStatus();
}

// Returns, in the order to try them, the plans whose speed does not depend on the kernel before
// them: the candidates that are not sensitive to PDL, and the best others with PDL turned off.
absl::StatusOr<std::deque<Candidate>> InsensitiveToPdl(Candidates& candidates, int without_pdl) {
  const bool keeps_finalists = !IsSensitiveToPdl(candidates, candidates.Best());
  std::deque<Candidate> entrants;
  for (Candidate candidate : candidates.all()) {
    if (!candidate.timed()) continue;
    const bool is_sensitive = IsSensitiveToPdl(candidates, candidate);
    if (!keeps_finalists || is_sensitive) candidate.timing.clear_finalist();
    if (is_sensitive) {
      if (without_pdl-- <= 0) continue;
      candidate.name += " late";
      candidate.plan.mutable_steps(0)->clear_early_start();
      KC_RETURN_IF_ERROR(candidates.Report(v1::Job::RACING));
      KC_RETURN_IF_ERROR(candidates.Prepare());
      candidates.Measure(candidate);
    }
    if (candidate.timed()) entrants.push_back(std::move(candidate));
  }
  std::ranges::stable_sort(entrants, {}, &Candidate::rank);
  return entrants;
}

// Returns the standings of a group, the fastest first. Finalists have been benchmarked alone.
absl::StatusOr<std::vector<Standing>> BenchmarkGroup(Candidates& candidates,
                                                     std::vector<Candidate*> group,
                                                     v1::TuneResult& result) {
  double baseline = result.cublas_microseconds();
  if (!group.front()->timing.finalist()) {
    KC_ASSIGN_OR_RETURN(const Baseline now, candidates.Benchmark(group, kFinal));
    baseline = now.microseconds;
    result.set_disturbed(result.disturbed() || now.disturbed);
    std::ranges::stable_sort(group, {}, &Candidate::rank);
  }
  std::vector<Standing> standings;
  for (Candidate* candidate : group) {
    standings.push_back(StandingAlone(candidates, *candidate, baseline));
  }
  if (baseline > 0) KC_RETURN_IF_ERROR(BenchmarkBesideCollectives(candidates, standings));
  return standings;
}

// Candidates that agree in this fall into the same waves, and so lose together.
auto WavesOf(const Candidate& candidate) {
  const Tiling& t = *candidate.tiling;
  return std::tuple(t.grid, t.schedule.work_tiles, t.cluster(), t.resident_blocks);
}

// A kernel that ends before the host has launched the next one loses nothing by being sensitive to
// PDL. Returns the fastest such one that wins by host time everywhere, if there is one.
absl::StatusOr<std::optional<Standing>> ShortAndSensitive(Candidates& candidates, double baseline) {
  std::vector<Standing> standings;
  std::set<decltype(WavesOf(candidates.Best()))> waves_tried;
  for (Candidate& each : candidates.all()) {
    if (standings.size() < kFinal.max_selected && each.timed() &&
        IsSensitiveToPdl(candidates, each) &&
        WinsByHostTime(candidates.gemm(), each.microseconds(), baseline, /*has_pdl=*/false) &&
        waves_tried.insert(WavesOf(each)).second) {
      standings.push_back({.candidate = &each, .wins = false, .wins_by_host_time = true});
    }
  }
  KC_RETURN_IF_ERROR(BenchmarkBesideCollectives(candidates, standings));
  std::erase_if(standings, std::mem_fn(&Standing::is_out));
  return standings.empty() ? std::nullopt : std::optional(standings.front());
}

absl::Status SetChainedPlan(const Standing& chosen, v1::TuneResult& result) {
  KC_ASSIGN_OR_RETURN(*result.mutable_chained_plan(), chosen.candidate->CompletePlan());
  result.mutable_chained_plan()->set_prefer_cublas(!chosen.wins);
  return absl::OkStatus();
}

}  // namespace

absl::Status ChooseChainedPlan(Candidates& candidates, v1::TuneResult& result) {
  const Effort effort = candidates.gpu().time_slice() > 0 ? kOnSharedGpu : kOnIdleGpu;
  KC_ASSIGN_OR_RETURN(std::deque<Candidate> entrants,
                      InsensitiveToPdl(candidates, effort.without_pdl));
  const double baseline = result.cublas_microseconds();
  const int best_merit = StandingAlone(candidates, candidates.Best(), baseline).merit();
  const auto is_promising = [&](Candidate& candidate) {
    return candidate.microseconds() <= baseline * kErrorOfBriefTiming ||
           StandingAlone(candidates, candidate, baseline).wins_by_host_time;
  };

  std::optional<Standing> chosen;
  std::set<decltype(WavesOf(entrants.front()))> waves_tried;
  auto next = entrants.begin();
  for (int tried = 0; tried < effort.groups; ++tried) {
    std::vector<Candidate*> group;
    for (; next != entrants.end() && group.size() < kFinal.max_selected; ++next) {
      if (!group.empty() && group.front()->timing.finalist() != next->timing.finalist()) break;
      const bool is_new = waves_tried.insert(WavesOf(*next)).second;
      if (tried == 0 || (is_new && is_promising(*next))) group.push_back(&*next);
    }
    if (group.empty()) break;
    KC_ASSIGN_OR_RETURN(const std::vector<Standing> standings,
                        BenchmarkGroup(candidates, std::move(group), result));
    for (const Standing& each : standings) {
      if (!chosen || each.merit() > chosen->merit()) chosen = each;
    }
    if (chosen && chosen->merit() >= best_merit) break;
  }
  if (!chosen || chosen->is_out()) {
    KC_ASSIGN_OR_RETURN(const std::optional<Standing> sensitive,
                        ShortAndSensitive(candidates, baseline));
    if (sensitive) chosen = sensitive;
  }
  if (!chosen) return SetChainedPlan({&candidates.Best(), false, false}, result);
  result.set_wins_by_host_time(chosen->wins_by_host_time);
  const bool is_winner = chosen->candidate->name == candidates.Best().name;
  return is_winner && chosen->wins != result.plan().prefer_cublas()
             ? absl::OkStatus()
             : SetChainedPlan(*chosen, result);
}

absl::Status CheckBesideCollectives(Candidates& candidates, v1::TuneResult& result) {
  std::vector<Standing> standings = {{&candidates.Best(), true, true}};
  KC_RETURN_IF_ERROR(BenchmarkBesideCollectives(candidates, standings));
  result.set_wins_by_host_time(standings[0].wins_by_host_time);
  return SetChainedPlan(standings[0], result);
}

}  // namespace kerncache::tuner
