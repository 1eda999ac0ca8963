// Times far more configs than the daemon would, and prints each beside the cost model's estimate.
// Use it to see what a change to a kernel, the config space or the model is worth.
//
//   gemm_sweep PROBLEMS.csv CANDIDATES [refine] > timings.csv

#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>

#include "absl/strings/numbers.h"
#include "client/cli/tables/problems.h"
#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"
#include "kernels/cost_model.h"
#include "kernels/names.h"
#include "server/tuner/search.h"
#include "tests/support/cubin_memory.h"

namespace kerncache::tuner {
namespace {

void Print(const Gemm& gemm, const Device& device, const v1::TuneResult& result) {
  for (const v1::Timing& timing : result.timings()) {
    const double estimate =
        EstimateMicroseconds(gemm, device, *Tiling::From(gemm, device, timing.config()));
    fmt::print("{},{},{:.2f},{:.2f},{:d},{:.2f},{:?}\n", ProblemName(gemm.problem),
               ConfigName(timing.config()), estimate, timing.microseconds(), timing.finalist(),
               result.cublas_microseconds(), timing.skip_reason());
  }
  std::fflush(stdout);
  const v1::Timing& best = result.timings(0);
  fmt::print(stderr, "{}: {:.1f} us, {:.2f} of cuBLAS, {} ({} compiled, {} timed, {:.1f} s)\n",
             ProblemName(gemm.problem), best.microseconds(),
             result.cublas_microseconds() / best.microseconds(), ConfigName(best.config()),
             result.compiled(), result.measured(),
             absl::ToDoubleSeconds(FromProto(result.tuning_time())));
}

absl::Status Sweep(const std::string& csv, const SearchOptions& options) {
  KC_ASSIGN_OR_RETURN(const std::vector<v1::Problem> problems, ParseProblems(csv, {}));
  KC_ASSIGN_OR_RETURN(const Machine machine, ProbeMachine());
  CubinMemory cubins;
  NvrtcPool pool(std::thread::hardware_concurrency());
  Compiler compiler(&pool, cubins.storage());
  Gpu gpu(machine.gpus[0]);

  fmt::print("problem,config,estimate_us,us,finalist,cublas_us,skip_reason\n");
  absl::Status status;
  for (const v1::Problem& problem : problems) {
    KC_ASSIGN_OR_RETURN(const Gemm gemm, Gemm::From(problem));
    const absl::StatusOr<v1::TuneResult> result = Search(gemm, options, compiler, gpu);
    if (!result.ok()) {
      fmt::print(stderr, "{}: {}\n", ProblemName(problem), Message(result.status()));
      status = absl::UnknownError("some problems failed");
    } else if (!gemm.trivial()) {
      Print(gemm, DeviceOf(gpu.description()), *result);
    }
  }
  return status;
}

}  // namespace
}  // namespace kerncache::tuner

int main(int argc, char** argv) {
  kerncache::tuner::SearchOptions options = {.refine = argc > 3};
  if (argc < 3 || !absl::SimpleAtoi(argv[2], &options.max_candidates)) {
    std::fputs("usage: gemm_sweep PROBLEMS.csv CANDIDATES [refine]\n", stderr);
    return 2;
  }
  options.max_compiles = options.max_candidates;
  std::ifstream file(argv[1]);
  const absl::Status status =
      kerncache::tuner::Sweep({std::istreambuf_iterator(file), {}}, options);
  if (!status.ok()) fmt::print(stderr, "{}\n", kerncache::Message(status));
  return status.ok() ? 0 : 1;
}
