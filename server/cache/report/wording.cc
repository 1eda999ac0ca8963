#include "server/cache/report/wording.h"

#include <algorithm>
#include <span>

#include "common/text.h"
#include "common/units.h"
#include "fmt/format.h"
#include "server/cache/report/fields.h"

namespace kerncache::cache {
namespace {

using Misses = v1::ExplainMissesResponse;

constexpr size_t kMaxValueShown = 60;
constexpr size_t kMaxOpsShown = 3;

constexpr char kNowWarm[] = "Nothing: it is stored now, so the next run is warm.";

v1::Cause MakeCause(v1::Cause::Type type, std::string summary, std::string remedy) {
  v1::Cause cause;
  cause.set_type(type);
  cause.set_summary(std::move(summary));
  cause.set_remedy(std::move(remedy));
  return cause;
}

// Leaves out the words that both values begin or end with, if they would not fit otherwise.
std::string DescribeChange(const std::string& name, std::string_view from, std::string_view to) {
  if (IsDigest(from) || IsDigest(to)) return name + " changed";
  if (std::max(from.size(), to.size()) > kMaxValueShown) {
    const size_t same = std::ranges::mismatch(from, to).in1 - from.begin();
    const size_t start = from.substr(0, same).rfind(' ') + 1;
    from.remove_prefix(start);
    to.remove_prefix(start);
  }
  // Inductor's settings are left out while they are off.
  const char* absent = from == "True" || to == "True" ? "False" : "unset";
  const auto shown = [&](std::string_view value) {
    return value.empty() ? absent : fmt::format("{:.{}}", value, kMaxValueShown);
  };
  return fmt::format("{} {} → {}", name, shown(from), shown(to));
}

// The same, without what follows `mark` if the values differ before it.
std::string DescribeChangeUpTo(std::string_view mark, const std::string& name,
                               const Difference& difference) {
  const std::string_view from = difference.stored(), to = difference.wanted();
  const std::string_view short_from = from.substr(0, from.find(mark));
  const std::string_view short_to = to.substr(0, to.find(mark));
  return short_from == short_to ? DescribeChange(name, from, to)
                                : DescribeChange(name, short_from, short_to);
}

std::string OpsOnlyIn(std::string_view ops, std::string_view others) {
  std::vector<std::string_view> known = NamesOfOps(others), found;
  for (const std::string_view name : NamesOfOps(ops)) {
    if (std::ranges::count(known, name) == 0) found.push_back(known.emplace_back(name));
  }
  return fmt::format(
      "{:.{}}{}",
      fmt::to_string(fmt::join(std::span(found).first(std::min(found.size(), kMaxOpsShown)), ", ")),
      kMaxValueShown, found.size() > kMaxOpsShown ? " and more" : "");
}

// Returns "" if both graphs call the same operators.
std::string DescribeNewOps(const Difference& ops) {
  const std::string added = OpsOnlyIn(ops.wanted(), ops.stored());
  const std::string removed = OpsOnlyIn(ops.stored(), ops.wanted());
  if (removed.empty()) return added.empty() ? "" : "it now calls " + added;
  return added.empty() ? "it no longer calls " + removed : removed + " → " + added;
}

v1::Cause CauseOfOtherConfig(const Misses::Miss& miss) {
  const auto first = std::ranges::find_if(miss.differences(), [](const Difference& each) {
    const v1::Cause::Type type = TypeOfField(each.field());
    return type != v1::Cause::INPUTS && type != v1::Cause::EDIT;
  });
  // A release is followed by its commit.
  return MakeCause(v1::Cause::ENVIRONMENT,
                   first == miss.differences().end() ? "its config hash changed"
                   : first->field() == "torch"
                       ? DescribeChangeUpTo(" ", "torch", *first)
                       : DescribeChange(first->field(), first->stored(), first->wanted()),
                   "If that was meant, nothing: the next run is warm. `kerncache du --by "
                   "config-hash` finds the old entries.");
}

v1::Cause CauseOfOtherName(const Misses::Miss& miss) {
  constexpr char kEditRemedy[] = "If the edit was meant, nothing: the next run is warm.";
  // Other sizes also change the arguments of a graph's calls, but not what it calls.
  const auto ops = std::ranges::find(miss.differences(), kOpsField, &Difference::field);
  if (ops != miss.differences().end()) {
    if (const std::string change = DescribeNewOps(*ops); !change.empty()) {
      return MakeCause(v1::Cause::EDIT, "the model was edited: " + change, kEditRemedy);
    }
  }
  const Difference& first = miss.differences(0);
  const std::string& field = first.field();
  switch (TypeOfField(field)) {
    case v1::Cause::INPUTS:
      return MakeCause(v1::Cause::INPUTS,
                       field.starts_with("input.")
                           ? "other inputs: " + DescribeChangeUpTo(" stride", field, first)
                           : "other inputs",
                       "Each size is compiled once. If there are many, use "
                       "torch.compile(dynamic=True), or pad to a few.");
    case v1::Cause::EDIT:
      return MakeCause(v1::Cause::EDIT,
                       field == kOpsField
                           ? DescribeChange("the model was edited:", first.stored(), first.wanted())
                       : field == "nodes" || field == "graph" ? "the model was edited"
                                                              : field + " was edited",
                       kEditRemedy);
    default:
      return MakeCause(v1::Cause::SETTING, DescribeChange(field, first.stored(), first.wanted()),
                       "If that was not meant, set it as before. Runs with either value are warm "
                       "now.");
  }
}

v1::Cause CauseOfBypass(const Misses::Miss& miss) {
  if (miss.key().kind() == "frame") {
    return MakeCause(v1::Cause::BYPASS, miss.reason(),
                     "Every run traces it again until that is removed.");
  }
  return MakeCause(
      v1::Cause::BYPASS, "cannot be cached: " + miss.reason(),
      "Every run pays for this until it is removed, or moved out of the compiled code.");
}

}  // namespace

v1::Cause CauseOfMiss(const Misses::Miss& miss, bool is_first_of_label) {
  constexpr char kKeepRemedy[] =
      "Keep this label's entries with `kerncache pin --label`, or raise the daemon's max_size.";
  switch (miss.cause()) {
    case Misses::EVICTED:
      return MakeCause(v1::Cause::REMOVED, "evicted to make room", kKeepRemedy);
    case Misses::GONE:
      return MakeCause(v1::Cause::REMOVED, "evicted or removed since an earlier run", kKeepRemedy);
    case Misses::EXPIRED:
      return MakeCause(v1::Cause::REMOVED, "its lifetime had ended", kNowWarm);
    case Misses::DELETED:
      return MakeCause(v1::Cause::REMOVED, "deleted with `rm` or `gc`", kNowWarm);
    case Misses::DAMAGED:
      return MakeCause(v1::Cause::REMOVED, "found damaged, and dropped",
                       "Run `kerncache verify`, and have the disk checked.");
    case Misses::REJECTED:
      return MakeCause(v1::Cause::REJECTED, "stored, but " + miss.reason(),
                       "If that changes with every run, keep it the same. Otherwise the next run "
                       "is warm.");
    case Misses::BYPASSED:
      return CauseOfBypass(miss);
    case Misses::NOT_STORED_EARLIER:
      return MakeCause(v1::Cause::BYPASS, "an earlier run made it too, and did not store it",
                       "A training graph is stored once its backward has run. Otherwise see "
                       "`kerncache stats` for failed puts.");
    case Misses::OTHER_RANK:
      return MakeCause(v1::Cause::ENVIRONMENT, "stored only for other ranks", kNowWarm);
    case Misses::OTHER_CONFIG:
    case Misses::OTHER_NAME:
      return miss.nearest().config_hash() == miss.key().config_hash() ? CauseOfOtherName(miss)
                                                                      : CauseOfOtherConfig(miss);
    default:
      return MakeCause(v1::Cause::NEW,
                       is_first_of_label ? "never stored: this is the label's first run here"
                                         : "never stored: earlier runs had nothing like it",
                       kNowWarm);
  }
}

v1::Cause CauseOfWait(const std::string& holder) {
  return MakeCause(
      v1::Cause::WAIT,
      fmt::format("waited for {}, outside this run", holder.empty() ? "a worker" : holder),
      "Jobs that start cold together share one compile. If that worker was stuck, "
      "lower KERNCACHE_MAX_WAIT.");
}

v1::Cause CauseOfUncachedCompile() {
  return MakeCause(v1::Cause::BYPASS, "compiled with the cache switched off, or under --check",
                   "Look for force_disable_caches in the job, and run `kerncache doctor`.");
}

std::string DescribeExtent(const std::map<std::string, uint64_t>& kinds,
                           uint64_t waiting_processes) {
  constexpr const char* kNouns[] = {"graph", "kernel", "object", "timing", "value"};
  static const std::map<std::string_view, int>& kNounOfKind = *new std::map<std::string_view, int>{
      {"fx_graph", 0}, {"aot_autograd", 0}, {"frame", 0},  {"jax", 0}, {"triton", 1},   {"cpp", 1},
      {"cute", 1},     {"tilelang", 1},     {"sglang", 1}, {"cc", 2},  {"autotune", 3},
  };
  std::array<uint64_t, std::size(kNouns)> counts{};
  for (const auto& [kind, count] : kinds) {
    const auto found = kNounOfKind.find(kind);
    const size_t noun = found == kNounOfKind.end() ? counts.size() - 1 : found->second;
    // One graph has an entry at each stage of its compile.
    counts[noun] = noun == 0 ? std::max(counts[noun], count) : counts[noun] + count;
  }
  std::vector<std::string> parts;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] > 0)
      parts.push_back(FormatCount(counts[i], kNouns[i], kNouns[i] + std::string("s")));
  }
  if (waiting_processes > 0) {
    parts.push_back(FormatCount(waiting_processes, "process", "processes") + " waiting");
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace kerncache::cache
