#include "server/cache/report/causes.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "common/status.h"
#include "common/time.h"
#include "server/cache/report/wording.h"

namespace kerncache::cache {
namespace {

using Lookup = RunDetails::Lookup;
using Span = RunDetails::Span;

// When a graph misses, so do these, which are made on its way.
bool IsPart(const Lookup& lookup) {
  constexpr std::string_view kParts[] = {"triton", "cpp", "autotune", "pgo"};
  return std::ranges::count(kParts, lookup.key().kind()) > 0;
}

bool IsFrame(const Lookup& lookup) { return lookup.key().kind() == "frame"; }

bool IsBypass(const Lookup& lookup) { return lookup.miss().report().has_bypass(); }

bool IsMaking(const Span& span) {
  return span.activity() != v1::LOADING && span.activity() != v1::WAITING;
}

// A cause, with all that has been put down to it.
struct Account {
  v1::Cause cause;
  absl::Duration time;
  std::set<const Lookup*> values;
  std::set<uint64_t> waiting_processes;
  const Compile* costliest = nullptr;
};

class CauseFinder {
 public:
  CauseFinder(const RecordedRun* run, Explainer* explainer)
      : run_(*run), explainer_(*explainer), account_of_span_(run->details.spans_size()) {}

  absl::Status AddCompile(const Compile& compile) {
    std::vector<const Span*> misses;
    Account *of_tracing = nullptr, *of_compiling = nullptr;
    for (const int index : compile.spans) {
      const Span& span = run_.details.spans(index);
      const Lookup& lookup = run_.LookupOf(span);
      with_span_.insert(&lookup);
      if (IsBypass(lookup)) {
        KC_ASSIGN_OR_RETURN(Account* const account, AccountOfMiss(lookup, &compile));
        Account*& first = IsFrame(lookup) ? of_tracing : of_compiling;
        if (first == nullptr && IsMaking(span)) first = account;
      } else if (lookup.has_miss() && IsMaking(span)) {
        misses.push_back(&span);
      }
    }
    const bool has_missed_frame = std::ranges::any_of(
        misses, [&](const Span* span) { return IsFrame(run_.LookupOf(*span)); });
    const bool is_bypassed = of_tracing != nullptr || of_compiling != nullptr;
    const bool has_graph = of_compiling != nullptr || std::ranges::any_of(misses, [&](auto* span) {
                             return !IsPart(run_.LookupOf(*span)) && !IsFrame(run_.LookupOf(*span));
                           });
    std::erase_if(misses, [&](const Span* span) {
      const Lookup& lookup = run_.LookupOf(*span);
      return (has_graph && IsPart(lookup)) || (is_bypassed && IsFrame(lookup));
    });
    KC_ASSIGN_OR_RETURN(Account* const of_misses, AccountOfMisses(misses, compile));
    if (of_compiling == nullptr) of_compiling = of_misses;
    if (of_tracing == nullptr && has_missed_frame) of_tracing = of_compiling;

    int64_t missed_until = 0;
    auto next_miss = misses.begin();
    for (const int index : compile.spans) {
      const Span& span = run_.details.spans(index);
      if (next_miss != misses.end() && *next_miss == &span) {
        if (!IsFrame(run_.LookupOf(span))) missed_until = std::max(missed_until, EndOf(span));
        ++next_miss;
      }
      if (!IsMaking(span)) continue;
      Account* account = span.activity() == v1::TRACING ? of_tracing
                         : span.start() < missed_until  ? of_misses
                                                        : of_compiling;
      if (account == nullptr && span.activity() != v1::TRACING) {
        account = &AccountFor(CauseOfUncachedCompile(), &compile);
      }
      if (account != nullptr) Assign(index, *account);
    }
    return absl::OkStatus();
  }

  // A wait for another process of the run has the cause of what that one was making.
  void AddWaits(const Compile& compile) {
    for (const int index : compile.spans) {
      const Span& span = run_.details.spans(index);
      if (span.activity() != v1::WAITING) continue;
      const auto maker = makers_.find(span.lookup());
      if (maker != makers_.end() && maker->second.first != span.process()) {
        account_of_span_[index] = maker->second.second;
        maker->second.second->waiting_processes.insert(span.process());
      } else {
        account_of_span_[index] = &AccountFor(CauseOfWait(span.holder()), &compile);
        account_of_span_[index]->values.insert(&run_.LookupOf(span));
      }
    }
  }

  // Such as those of a worker that was killed, or is still compiling. Their time is not known.
  absl::Status AddMissesWithoutSpans() {
    for (const auto& [id, lookup] : run_.lookups) {
      // A GEMM that is left to PyTorch costs no compile.
      if (!lookup.has_miss() || with_span_.contains(&lookup) || IsPart(lookup) ||
          lookup.key().kind().starts_with("gemm") ||
          (lookup.was_hit() && !lookup.miss().has_report())) {
        continue;
      }
      KC_RETURN_IF_ERROR(AccountOfMiss(lookup, nullptr).status());
    }
    return absl::OkStatus();
  }

  std::vector<v1::Cause> Finish(const std::vector<Segment>& segments) && {
    for (const Segment& segment : segments) {
      if (Account* account = account_of_span_[segment.span]) account->time += segment.wall_time;
    }
    std::vector<v1::Cause> causes;
    for (auto& [name, account] : accounts_) {
      std::map<std::string, uint64_t> kinds;
      for (const Lookup* lookup : account.values) ++kinds[lookup->key().kind()];
      v1::Cause& cause = causes.emplace_back(std::move(account.cause));
      cause.set_extent(DescribeExtent(kinds, account.waiting_processes.size()));
      *cause.mutable_time() = ToProto(account.time);
      if (account.costliest == nullptr) continue;
      cause.set_subject(account.costliest->subject);
      cause.set_location(account.costliest->location);
    }
    std::ranges::stable_sort(causes, std::greater(),
                             [](const v1::Cause& cause) { return FromProto(cause.time()); });
    return causes;
  }

 private:
  absl::StatusOr<const v1::Cause*> CauseOf(const Lookup& lookup) {
    const auto [found, is_new] = causes_.try_emplace(&lookup);
    if (is_new) {
      KC_ASSIGN_OR_RETURN(const Explanation explanation,
                          explainer_.Explain(lookup.miss(), lookup.key(), lookup.fields()));
      found->second = CauseOfMiss(explanation, explainer_.earlier_runs().empty());
      const std::string& remedy = lookup.miss().report().remedy();
      if (!remedy.empty()) found->second.set_remedy(remedy);
    }
    return &found->second;
  }

  absl::StatusOr<Account*> AccountOfMiss(const Lookup& lookup, const Compile* compile) {
    KC_ASSIGN_OR_RETURN(const v1::Cause* cause, CauseOf(lookup));
    // One change to a model shows differently in each of its graphs.
    const bool is_by_model =
        compile != nullptr && !FieldOf(lookup, kOpsField).empty() &&
        (cause->type() == v1::Cause::EDIT || cause->type() == v1::Cause::INPUTS);
    Account& account = AccountFor(*cause, compile, is_by_model);
    account.values.insert(&lookup);
    return &account;
  }

  // Null if there are none. The others follow from the one that tells the most.
  absl::StatusOr<Account*> AccountOfMisses(const std::vector<const Span*>& misses,
                                           const Compile& compile) {
    if (misses.empty()) return nullptr;
    Account*& latest = latest_in_process_[misses.front()->process()];
    // A graph's kernels are timed when they first run, which is after its compile.
    if (latest != nullptr && std::ranges::all_of(misses, [](const Span* span) {
          return span->activity() == v1::TUNING;
        })) {
      return latest;
    }
    const Lookup* best = nullptr;
    std::tuple<bool, bool, bool> least;
    for (const Span* span : misses) {
      const Lookup& lookup = run_.LookupOf(*span);
      KC_ASSIGN_OR_RETURN(const v1::Cause* cause, CauseOf(lookup));
      // A frame's fields are only digests.
      const std::tuple order(cause->type() != v1::Cause::REMOVED, cause->type() == v1::Cause::NEW,
                             IsFrame(lookup));
      if (best == nullptr || order < least) std::tie(best, least) = std::pair(&lookup, order);
    }
    KC_ASSIGN_OR_RETURN(latest, AccountOfMiss(*best, &compile));
    return latest;
  }

  Account& AccountFor(const v1::Cause& cause, const Compile* compile, bool is_by_model = false) {
    const auto [found, is_new] =
        accounts_.try_emplace({cause.type(), is_by_model ? compile->subject : cause.summary()});
    Account& account = found->second;
    if (is_new || (compile != nullptr && (account.costliest == nullptr ||
                                          compile->wall_time > account.costliest->wall_time))) {
      account.cause = cause;
      account.costliest = compile;
    }
    return account;
  }

  void Assign(int index, Account& account) {
    account_of_span_[index] = &account;
    const Span& span = run_.details.spans(index);
    const Lookup& lookup = run_.LookupOf(span);
    if (!lookup.has_miss() || IsBypass(lookup)) return;
    account.values.insert(&lookup);
    makers_.try_emplace(lookup.id(), span.process(), &account);
  }

  const RecordedRun& run_;
  Explainer& explainer_;
  std::map<const Lookup*, v1::Cause> causes_;
  std::map<std::pair<v1::Cause::Type, std::string>, Account> accounts_;
  std::vector<Account*> account_of_span_;
  std::map<uint64_t, Account*> latest_in_process_;
  std::map<uint64_t, std::pair<uint64_t, Account*>> makers_;  // With the process, by a lookup's id.
  std::set<const Lookup*> with_span_;
};

}  // namespace

absl::StatusOr<std::vector<v1::Cause>> FindCauses(const RecordedRun& run,
                                                  const std::vector<Segment>& segments,
                                                  const std::vector<Compile>& compiles,
                                                  Explainer& explainer) {
  CauseFinder finder(&run, &explainer);
  for (const Compile& compile : compiles) KC_RETURN_IF_ERROR(finder.AddCompile(compile));
  for (const Compile& compile : compiles) finder.AddWaits(compile);
  KC_RETURN_IF_ERROR(finder.AddMissesWithoutSpans());
  return std::move(finder).Finish(segments);
}

}  // namespace kerncache::cache
