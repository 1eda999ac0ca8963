#include "server/cache/report/explainer.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "common/status.h"
#include "common/time.h"

namespace kerncache::cache {
namespace {

using Response = v1::ExplainMissesResponse;

constexpr int kDefaultLimit = 20;
constexpr size_t kMaxCompared = 2000;
constexpr size_t kMaxRunsCompared = 4;
constexpr size_t kMaxResponseBytes = 3 * kMiB;

// Many tools name a value "WHAT/HASH". Returns "WHAT/", or else "".
std::string_view StemOf(std::string_view name) { return name.substr(0, name.rfind('/') + 1); }

}  // namespace

Explainer::Candidate::Candidate(v1::Key key, Fields fields, absl::Time time)
    : key(std::move(key)),
      id(LookupId(this->key)),
      fields(std::move(fields)),
      hashes(this->fields),
      time(time) {}

void Explainer::SetRun(const RecordedRun* run) {
  run_ = run;
  used_earlier_.reset();
  earlier_runs_.clear();
  if (run == nullptr) return;
  earlier_runs_ = cache_.runs().Of(run->summary.user(), run->summary.label());
  earlier_runs_.erase(std::ranges::find(earlier_runs_, run->summary.id(), &v1::Run::id),
                      earlier_runs_.end());
  std::ranges::reverse(earlier_runs_);
}

absl::StatusOr<Explanation> Explainer::Explain(const Miss& miss, const v1::Key& key,
                                               const Fields& fields) {
  Explanation explanation;
  *explanation.mutable_key() = key;
  *explanation.mutable_time() = miss.time();
  if (miss.has_report()) {
    const bool bypassed = miss.report().has_bypass();
    explanation.set_cause(bypassed ? Response::BYPASSED : Response::REJECTED);
    explanation.set_reason(bypassed ? miss.report().bypass() : miss.report().rejection());
    return explanation;
  }
  if (miss.has_removal_time()) {
    explanation.set_cause(miss.removal());
    *explanation.mutable_removal_time() = miss.removal_time();
    return explanation;
  }

  const Candidate wanted(key, fields, FromProto(miss.time()));
  const Candidate* nearest = nullptr;
  FindNearest(wanted, UsedEarlier(key.kind()), nearest);
  std::vector<std::string> name_prefixes = {key.name() + '\0'};
  if (!fields.empty()) name_prefixes.emplace_back(StemOf(key.name()));
  for (const std::string& name_prefix : name_prefixes) {
    if (nearest != nullptr) break;
    for (const v1::Key& tried : miss.tried()) {
      if (!cache_.policy()->Allows(caller_, Right::kRead, tried.namespace_())) continue;
      KC_ASSIGN_OR_RETURN(const Candidates* stored,
                          Stored(store::KeyPrefix(tried.namespace_(), key.kind(), name_prefix)));
      FindNearest(wanted, *stored, nearest);
    }
  }

  // Another name explains something only if the fields tell the two apart.
  if (nearest == nullptr ||
      (nearest->key.name() != key.name() && wanted.hashes.Distance(nearest->hashes) == 0)) {
    explanation.set_cause(Response::NEVER_STORED);
  } else if (nearest->id == wanted.id) {
    explanation.set_cause(nearest->was_stored ? Response::GONE : Response::NOT_STORED_EARLIER);
  } else {
    *explanation.mutable_nearest() = nearest->key;
    explanation.set_cause(nearest->key.name() != key.name()                 ? Response::OTHER_NAME
                          : nearest->key.config_hash() != key.config_hash() ? Response::OTHER_CONFIG
                                                                            : Response::OTHER_RANK);
    if (fields.empty()) return explanation;
    for (Difference& difference : Differences(wanted.fields, nearest->fields)) {
      *explanation.add_differences() = std::move(difference);
    }
  }
  return explanation;
}

// Those of the label's latest runs, and of its last run that hit.
const Explainer::Candidates& Explainer::UsedEarlier(const std::string& kind) {
  if (used_earlier_) return (*used_earlier_)[kind];
  used_earlier_.emplace();
  std::set<uint64_t> seen;
  size_t compared = 0;
  for (const v1::Run& summary : earlier_runs_) {
    if (summary.hits() == 0 && (summary.misses() == 0 || compared >= kMaxRunsCompared)) continue;
    for (auto& [id, lookup] : RecordedRun::Read(cache_.runs(), summary).lookups) {
      if (lookup.miss().report().has_bypass() || !seen.insert(id).second) continue;
      Candidate& candidate = (*used_earlier_)[lookup.key().kind()].emplace_back(
          lookup.key(), std::move(*lookup.mutable_fields()), FromProto(summary.last_time()));
      candidate.was_stored = lookup.was_hit() || lookup.was_put();
    }
    if (++compared >= kMaxRunsCompared && summary.hits() > 0) break;
  }
  return (*used_earlier_)[kind];
}

absl::StatusOr<const Explainer::Candidates*> Explainer::Stored(const std::string& prefix) {
  const auto [scan, is_new] = stored_.try_emplace(prefix);
  if (!is_new) return &scan->second;
  KC_ASSIGN_OR_RETURN(store::Store::Page page, cache_.store().Scan(prefix, "", kMaxCompared));
  for (v1::Entry& entry : page.entries) {
    scan->second.emplace_back(entry.key(), std::move(*entry.mutable_fields()),
                              FromProto(entry.create_time()));
  }
  return &scan->second;
}

void Explainer::FindNearest(const Candidate& wanted, const Candidates& candidates,
                            const Candidate*& nearest) const {
  const auto distance = [&](const Candidate& each) {
    return std::tuple(each.id != wanted.id, each.key.name() != wanted.key.name(),
                      !each.hashes.HasOpsOf(wanted.hashes),
                      each.key.config_hash() != wanted.key.config_hash(),
                      each.hashes.Distance(wanted.hashes));
  };
  std::optional<decltype(distance(wanted))> least;
  if (nearest != nullptr) least = distance(*nearest);
  for (const Candidate& candidate : candidates) {
    if (!MayExplain(candidate, wanted)) continue;
    if (const auto next = distance(candidate); !least || next < *least) {
      least = next;
      nearest = &candidate;
    }
  }
}

bool Explainer::MayExplain(const Candidate& candidate, const Candidate& wanted) const {
  if (candidate.time >= wanted.time) return false;
  if (candidate.id == wanted.id) return candidate.key.namespace_() == wanted.key.namespace_();
  // What this run has made, or still uses, is not what the missed value has taken the place of.
  if (run_ != nullptr) {
    const auto used = run_->lookups.find(candidate.id);
    if (used != run_->lookups.end() &&
        (used->second.was_put() || !candidate.hashes.HasOpsOf(wanted.hashes))) {
      return false;
    }
  }
  if (candidate.key.name() == wanted.key.name()) return true;
  if (wanted.fields.empty()) return false;
  const std::string_view stem = StemOf(wanted.key.name());
  return StemOf(candidate.key.name()) == stem &&
         (!stem.empty() || wanted.hashes.IsLike(candidate.hashes));
}

absl::StatusOr<Response> ExplainMisses(Cache& cache, const Caller& caller,
                                       const v1::ExplainMissesRequest& request) {
  if (request.limit() < 0) return absl::InvalidArgumentError("the limit is negative");
  std::vector<Miss> misses = cache.history().MissesOf(caller.name);
  std::erase_if(misses, [&](const Miss& miss) {
    return (!request.run_id().empty() && miss.run_id() != request.run_id()) ||
           (!request.label().empty() && miss.label() != request.label());
  });
  std::ranges::reverse(misses);
  misses.resize(
      std::min<size_t>(misses.size(), request.limit() == 0 ? kDefaultLimit : request.limit()));

  std::map<std::pair<std::string, std::string>, std::vector<size_t>> by_run;
  for (size_t i = 0; i < misses.size(); ++i) {
    by_run[{misses[i].run_id(), misses[i].label()}].push_back(i);
  }
  cache.runs().Settle(caller.name);
  Explainer explainer(&cache, &caller);
  std::vector<Explanation> explanations(misses.size());
  for (const auto& [name, indices] : by_run) {
    std::optional<RecordedRun> run;
    if (const auto& [id, label] = name; !id.empty()) {
      for (v1::Run& summary : cache.runs().Of(caller.name, label, id)) {
        run = RecordedRun::Read(cache.runs(), std::move(summary));
      }
    }
    explainer.SetRun(run ? &*run : nullptr);
    for (const size_t i : indices) {
      const Miss& miss = misses[i];
      const v1::Key key = KeyAskedFor(*miss.tried().rbegin(), miss.request());
      KC_ASSIGN_OR_RETURN(explanations[i], explainer.Explain(miss, key, miss.request().fields()));
      explanations[i].set_run_id(name.first);
      explanations[i].set_label(name.second);
    }
  }

  Response response;
  size_t bytes = 0;
  for (Explanation& explanation : explanations) {
    if ((bytes += explanation.ByteSizeLong()) > kMaxResponseBytes) break;
    *response.add_misses() = std::move(explanation);
  }
  return response;
}

}  // namespace kerncache::cache
