#include "server/cache/report/advice.h"

#include <algorithm>
#include <optional>
#include <regex>

#include "absl/strings/numbers.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/core.h"
#include "server/cache/report/fields.h"

namespace kerncache::cache {
namespace {

using Advice = std::optional<std::string>;

// Less than this is not worth a change to the job.
constexpr absl::Duration kWorthAFlag = absl::Seconds(1);
constexpr absl::Duration kWorthAnEdit = absl::Seconds(10);

bool HasKind(const RecordedRun& run, std::string_view kind) {
  return std::ranges::any_of(run.lookups,
                             [&](auto& each) { return each.second.key().kind() == kind; });
}

bool AnyProcess(const RecordedRun& run, bool (v1::Process::*has)() const) {
  return std::ranges::any_of(run.details.processes(),
                             [&](const auto& each) { return (each.second.*has)(); });
}

// The lookup of the graph that Dynamo has traced, or null.
const RunDetails::Lookup* GraphOf(const RecordedRun& run, const Compile& compile) {
  for (const int index : compile.spans) {
    const RunDetails::Lookup& lookup = run.LookupOf(run.details.spans(index));
    if (!FieldOf(lookup, kOpsField).empty()) return &lookup;
  }
  return nullptr;
}

Advice SkipTracing(const RecordedRun& run) {
  const absl::Duration tracing = FromProto(run.summary.tracing());
  // Only a frame whose graphs are stored can be skipped.
  if (tracing < kWorthAFlag || HasKind(run, "frame") || run.summary.bypasses() > 0 ||
      !HasKind(run, "aot_autograd")) {
    return std::nullopt;
  }
  return fmt::format(
      "Tracing took {}, and does at every start. `kerncache run --skip-tracing` "
      "skips most of it.",
      kerncache::FormatDuration(tracing));
}

Advice Share(const RecordedRun& run, const std::vector<v1::Cause>& causes) {
  absl::Duration cold;
  for (const v1::Cause& cause : causes) {
    if (cause.type() == v1::Cause::NEW) cold += FromProto(cause.time());
  }
  if (cold < kWorthAFlag || !AnyProcess(run, &v1::Process::is_scheduled)) return std::nullopt;
  return fmt::format(
      "The scheduler may give the next job another node, which would spend {} again. "
      "`kerncache run --share DIR` has entries follow you.",
      kerncache::FormatDuration(cold));
}

Advice CompileBlock(const RecordedRun& run, const std::vector<Compile>& compiles) {
  constexpr size_t kLeastRepeats = 8;
  const Compile* costliest = nullptr;
  size_t repeats = 0;
  for (const Compile& compile : compiles) {
    const RunDetails::Lookup* graph = GraphOf(run, compile);
    size_t nodes = 0;
    if (graph == nullptr || !absl::SimpleAtoi(FieldOf(*graph, "nodes"), &nodes)) continue;
    const size_t each = nodes / std::max<size_t>(NamesOfOps(FieldOf(*graph, kOpsField)).size(), 1);
    if (each >= kLeastRepeats &&
        compile.wall_time >= (costliest == nullptr ? kWorthAnEdit : costliest->wall_time)) {
      std::tie(costliest, repeats) = std::pair(&compile, each);
    }
  }
  if (costliest == nullptr) return std::nullopt;
  return fmt::format(
      "{} took {} as one graph, in which each call comes about {} times. Compile "
      "its repeated block by itself, and all layers share one small graph.",
      costliest->subject, kerncache::FormatDuration(costliest->wall_time), repeats);
}

bool HasDynamicSizes(const RunDetails::Lookup& graph) {
  static const std::regex& kSymbol = *new std::regex(R"(\bs\d+\b)");
  return std::ranges::any_of(graph.fields(), [](const auto& field) {
    return field.first.starts_with("input.") &&
           std::regex_search(field.second.substr(0, 200), kSymbol);
  });
}

// Dynamo compiles for fixed sizes first, and makes them dynamic once it has seen them change.
Advice NameTheJob(const RecordedRun& run, const std::vector<Compile>& compiles) {
  if (HasKind(run, "pgo")) return std::nullopt;
  std::map<std::pair<uint64_t, std::string_view>, absl::Duration> fixed;  // By process and place.
  absl::Duration wasted;
  for (const Compile& compile : compiles) {
    const RunDetails::Lookup* graph = GraphOf(run, compile);
    if (graph == nullptr || compile.location.empty()) continue;
    absl::Duration& time = fixed[{run.details.spans(compile.spans[0]).process(), compile.location}];
    if (HasDynamicSizes(*graph)) {
      wasted += std::exchange(time, absl::ZeroDuration());
    } else {
      time += compile.wall_time;
    }
  }
  if (wasted < kWorthAFlag) return std::nullopt;
  return fmt::format(
      "{} went to graphs for fixed sizes, which then changed. Set "
      "TORCH_COMPILE_JOB_ID, and later runs begin with dynamic sizes.",
      kerncache::FormatDuration(wasted));
}

Advice KeepBytecode(const RecordedRun& run) {
  if (!AnyProcess(run, &v1::Process::lacks_bytecode)) return std::nullopt;
  return "Python had no bytecode for torch, which slows every import. In an image, run `python -m "
         "compileall` on its packages as you build it.";
}

}  // namespace

std::vector<std::string> FindAdvice(const RecordedRun& run, const std::vector<Compile>& compiles,
                                    const std::vector<v1::Cause>& causes, bool is_shared) {
  std::vector<std::string> found;
  for (const Advice& advice :
       {SkipTracing(run), is_shared ? std::nullopt : Share(run, causes),
        CompileBlock(run, compiles), NameTheJob(run, compiles), KeepBytecode(run)}) {
    if (advice) found.push_back(*advice);
  }
  return found;
}

}  // namespace kerncache::cache
