#include "client/cli/gemm_output.h"

#include <algorithm>
#include <climits>

#include "common/status.h"
#include "fmt/core.h"
#include "kernels/gemm.h"
#include "kernels/names.h"

namespace kerncache::cli {
namespace {

constexpr int kBarLength = 16;

}  // namespace

std::string FormatProgress(const v1::Job& job) {
  if (job.waits_for_idle_gpu()) return "until idle";
  if (job.state() == v1::Job::QUEUED) return "queued";
  if (job.state() == v1::Job::RACING) return "final";
  return fmt::format("{} of {}", job.done(), job.candidates());
}

Table JobTable(const v1::ListJobsResponse& response) {
  Table table({">JOB", ">GPU", "USER", ">AGE", ">CANDIDATES", "PROBLEM"});
  for (const v1::Job& job : response.jobs()) {
    table.Add({std::to_string(job.id()),
               job.has_gpu_index() ? std::to_string(job.gpu_index()) : "-", job.user(),
               FormatSince(job.create_time()), FormatProgress(job), ProblemName(job.problem())});
  }
  return table;
}

void PrintRanking(const v1::TuneResult& result, int most) {
  const absl::StatusOr<Gemm> gemm = Gemm::From(result.plan().problem());
  if (!gemm.ok() || result.timings().empty()) return;
  const double cublas = result.cublas_microseconds(), ours = result.timings(0).microseconds();
  const double best = result.plan().prefer_cublas() ? cublas : ours;

  Table table({"CONFIG", ">MICROSECONDS", ">TFLOP/S", ">VS CUBLAS", ""});
  const auto add = [&](std::string name, double time, bool finalist) {
    const double length = time >= best ? kBarLength * best / time + 0.5 : kBarLength;
    table.Add({std::move(name), fmt::format("{}{:.1f}", finalist ? "" : "~", time),
               fmt::format("{:.1f}", gemm->operations() / time / 1e6),
               cublas > 0 ? fmt::format("{:.2f}x", cublas / time) : "-",
               std::string(std::clamp<int>(length, 1, kBarLength), '#')});
  };
  Table skipped({"SKIPPED", "WHY"});
  bool cublas_shown = cublas == 0;
  int rank = 0;
  for (const v1::Timing& timing : result.timings()) {
    if (timing.microseconds() == 0) {
      skipped.Add({ConfigName(timing.config()), timing.skip_reason()});
    } else if (++rank <= most) {
      if (!cublas_shown && (timing.microseconds() > cublas || !timing.finalist())) {
        add(BaselineName(result), cublas, cublas_shown = true);
      }
      add(ConfigName(timing.config()), timing.microseconds(), timing.finalist());
    }
  }
  if (!cublas_shown) add(BaselineName(result), cublas, true);

  fmt::print("\n{}", table.Render());
  if (rank > most) fmt::print("and {} more\n", rank - most);
  if (!skipped.empty()) fmt::print("\n{}", skipped.Render());
  if (result.disturbed())
    fmt::print("\nAnother process was using the GPU, so these times are rough.\n");
}

absl::Status PrintIfGemm(const v1::Entry& entry, const Client& client) {
  if (entry.key().kind() != "gemm" || entry.size() > 64 << 20) return absl::OkStatus();
  KC_ASSIGN_OR_RETURN(const std::optional<std::string> bytes,
                      client.Get(entry.key(), {.peek = true}));
  if (v1::TuneResult result; bytes && result.ParseFromString(*bytes)) PrintRanking(result, INT_MAX);
  return absl::OkStatus();
}

}  // namespace kerncache::cli
