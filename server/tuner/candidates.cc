#include "server/tuner/candidates.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/time/clock.h"
#include "common/status.h"
#include "kernels/cost_model.h"
#include "kernels/names.h"

namespace kerncache::tuner {
namespace {

// On a shared GPU, each takes a tenth of a second of our share.
constexpr size_t kMaxSharedSelected = 8;
constexpr int kRoundsWithHeld = 4;

bool Ready(const Cubin& cubin) {
  return cubin.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

absl::StatusOr<v1::Plan> Candidate::CompletePlan() const {
  v1::Plan complete = plan;
  for (int i = 0; i < complete.steps_size(); ++i) {
    KC_ASSIGN_OR_RETURN(*complete.mutable_steps(i)->mutable_cubin(), cubins[i].get());
  }
  return complete;
}

Candidates::Candidates(const Gemm& gemm, const SearchOptions& options, Compiler& compiler, Gpu& gpu)
    : gemm_(gemm),
      sample_(gemm.range ? gemm.At(options.size) : gemm),
      device_(DeviceOf(gpu.description())),
      options_(options),
      compiler_(compiler),
      gpu_(gpu) {}

Candidate& Candidates::Best() { return *std::ranges::min_element(all_, {}, &Candidate::rank); }

void Candidates::BuildHarness() { harness_ = Build(HarnessKernel(gemm_, device_)); }

void Candidates::Add(const Tiling& tiling) {
  const std::string name = ConfigName(tiling.config);
  if (std::ranges::count(all_, name, &Candidate::name) > 0) return;
  Candidate& candidate = all_.emplace_back();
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

void Candidates::Build(Draft draft, Candidate& candidate) {
  candidate.plan = std::move(draft.plan);
  for (const Kernel& kernel : draft.kernels) candidate.cubins.push_back(Build(kernel));
}

Cubin Candidates::Build(const Kernel& kernel) {
  if (std::optional<Cubin> cubin = compiler_.Find(kernel)) return *std::move(cubin);
  ++compiled_;
  return compiler_.Compile(kernel);
}

absl::Status Candidates::Report(v1::Job::State state) const {
  const int waiting = std::ranges::count_if(all_, &Candidate::waiting);
  for (;; absl::SleepFor(absl::Milliseconds(20))) {
    if (options_.on_progress) {
      KC_RETURN_IF_ERROR(options_.on_progress(state, all_.size() - waiting, all_.size()));
    }
    if (!gpu_.is_throttled()) return absl::OkStatus();
  }
}

absl::Status Candidates::Prepare() {
  if (gpu_.prepared()) return absl::OkStatus();
  KC_RETURN_IF_ERROR(gpu_.Open());  // While the harness compiles.
  worker::Prepare request;
  *request.mutable_problem() = sample_.problem;
  if (gemm_.range) request.set_workspace_size(LargestWorkspace());
  KC_ASSIGN_OR_RETURN(*request.mutable_harness_cubin(), harness_.get());
  request.set_expected_microseconds(std::ranges::find_if(all_, [](const Candidate& c) {
                                      return c.tiling.has_value();
                                    })->estimate);
  ++session_;
  return gpu_.Prepare(std::move(request));
}

uint64_t Candidates::LargestWorkspace() const {
  uint64_t largest = 0;
  for (const Candidate& candidate : all_) {
    for (const v1::Plan::Requirement& need : candidate.plan.requirements()) {
      if (need.buffer() == v1::Plan::WORKSPACE) largest = std::max(largest, need.size());
    }
  }
  return largest;
}

void Candidates::Measure(Candidate& candidate) {
  const absl::StatusOr<double> time = [&]() -> absl::StatusOr<double> {
    worker::Measure request;
    request.set_name(candidate.name);
    KC_ASSIGN_OR_RETURN(*request.mutable_plan(), candidate.CompletePlan());
    request.set_open_size(options_.size);
    return gpu_.Measure(std::move(request), candidate.estimate);
  }();
  candidate.session = session_;
  candidate.timing.set_microseconds(time.value_or(0));
  candidate.timing.set_skip_reason(std::string(Message(time.status())));
}

absl::Status Candidates::MeasureWaiting() {
  while (true) {
    KC_RETURN_IF_ERROR(Report(v1::Job::SEARCHING));
    const auto first = std::ranges::find_if(all_, &Candidate::waiting);
    if (first == all_.end()) return absl::OkStatus();
    KC_RETURN_IF_ERROR(Prepare());
    const auto ready = std::find_if(first, all_.end(), [](const Candidate& c) {
      return c.waiting() && std::ranges::all_of(c.cubins, Ready);
    });
    if (ready == all_.end()) {
      absl::SleepFor(absl::Milliseconds(2));
      continue;
    }
    ++measured_;
    Measure(*ready);
  }
}

// Returns the fastest of `pool`, with their plans loaded in the GPU process.
absl::StatusOr<std::vector<Candidate*>> Candidates::SelectFastest(std::vector<Candidate*> pool,
                                                                  BenchmarkRules rules) {
  while (true) {
    std::erase_if(pool, [](Candidate* c) { return !c->timed() || c->from_earlier; });
    if (pool.empty()) return pool;
    std::ranges::stable_sort(pool, {}, &Candidate::estimate);
    const auto others = pool.begin() + std::min(pool.size(), rules.top_ranked);
    std::ranges::stable_sort(others, pool.end(), {}, &Candidate::rank);
    const double limit =
        std::ranges::min(pool, {}, &Candidate::rank)->microseconds() * rules.margin;
    std::vector<Candidate*> selected(pool.begin(),
                                     pool.begin() + std::min(pool.size(), rules.max_selected));
    std::erase_if(selected, [&](Candidate* c) { return c->microseconds() > limit; });

    // A candidate that took the process down took the others' plans with it.
    KC_RETURN_IF_ERROR(Prepare());
    const auto lost =
        std::ranges::find_if(selected, [&](Candidate* c) { return c->session != session_; });
    if (lost == selected.end()) return selected;
    Measure(**lost);
  }
}

absl::StatusOr<Baseline> Candidates::Benchmark(std::vector<Candidate*>& pool,
                                               BenchmarkRules rules) {
  KC_RETURN_IF_ERROR(Report(v1::Job::RACING));
  if (gpu_.time_slice() > 0) rules.max_selected = std::min(rules.max_selected, kMaxSharedSelected);
  KC_ASSIGN_OR_RETURN(pool, SelectFastest(pool, rules));
  const double earlier = options_.earlier.cublas_microseconds();
  if (pool.empty()) return Baseline{.microseconds = earlier};
  worker::Race request;
  request.set_rounds(rules.rounds);
  for (const Candidate* candidate : pool) request.add_names(candidate->name);
  KC_ASSIGN_OR_RETURN(const worker::Response benchmark,
                      gpu_.Benchmark(request, pool.back()->microseconds()));

  // Clocks drift between jobs, so an earlier one's times compare only by way of cuBLAS.
  const double now = benchmark.cublas_microseconds();
  const double scale = now > 0 && earlier > 0 ? earlier / now : 1;
  for (size_t i = 0; i < pool.size(); ++i)
    pool[i]->timing.set_microseconds(benchmark.microseconds(i) * scale);
  return Baseline{.microseconds = earlier > 0 ? earlier : now, .disturbed = benchmark.disturbed()};
}

absl::StatusOr<worker::Response> Candidates::BenchmarkWithHeld(const std::vector<Candidate*>& pool,
                                                               int held) {
  KC_RETURN_IF_ERROR(Report(v1::Job::RACING));
  KC_RETURN_IF_ERROR(Prepare());
  worker::Race request;
  request.set_rounds(kRoundsWithHeld);
  request.set_held_multiprocessors(held);
  for (Candidate* candidate : pool) {
    if (candidate->session != session_) {
      Candidate again = *candidate;
      Measure(again);
      candidate->session = session_;
    }
    request.add_names(candidate->name);
  }
  return gpu_.Benchmark(request, pool.back()->microseconds());
}

}  // namespace kerncache::tuner
