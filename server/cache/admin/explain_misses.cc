// Finds the cause of a miss, by comparing what was asked for with what was stored at the time.

#include <algorithm>

#include "common/status.h"
#include "common/time.h"
#include "server/cache/admin/reports.h"

namespace kerncache::cache {
namespace {

using Explanation = v1::ExplainMissesResponse::Miss;
using Response = v1::ExplainMissesResponse;

constexpr int kDefaultLimit = 20;
constexpr size_t kMaxCompared = 2000;
constexpr size_t kMaxResponseBytes = 3 * kMiB;

class Explainer {
 public:
  Explainer(Cache* cache, const Caller* caller) : cache_(cache), caller_(caller) {}

  absl::StatusOr<Explanation> Explain(const Miss& miss) {
    v1::Key wanted = *miss.tried().rbegin();
    if (miss.request().key().has_rank()) wanted.set_rank(miss.request().key().rank());

    Explanation best;
    best.set_cause(Response::NEVER_STORED);
    if (miss.has_report()) {
      const bool bypassed = miss.report().has_bypass();
      best.set_cause(bypassed ? Response::BYPASSED : Response::REJECTED);
      best.set_reason(bypassed ? miss.report().bypass() : miss.report().rejection());
    } else if (miss.has_removal_time()) {
      best.set_cause(miss.removal());
      *best.mutable_removal_time() = miss.removal_time();
    } else {
      KC_ASSIGN_OR_RETURN(std::optional<Explanation> near, Nearest(miss, wanted.name() + '\0'));
      if (!near && !miss.request().fields().empty()) {
        KC_ASSIGN_OR_RETURN(near, Nearest(miss, ""));
        // Another name explains something only if the fields tell the two apart, and mostly agree.
        const size_t differences = near ? near->differences_size() : 0;
        if (differences == 0 || 2 * differences > miss.request().fields().size()) near.reset();
      }
      if (near) best = *std::move(near);
    }
    *best.mutable_key() = std::move(wanted);
    *best.mutable_time() = miss.time();
    return best;
  }

 private:
  // Among the entries that were there before the miss and whose names start with `name_prefix`.
  absl::StatusOr<std::optional<Explanation>> Nearest(const Miss& miss,
                                                     const std::string& name_prefix) {
    auto distance = [](const Explanation& e) { return std::pair(e.cause(), e.differences_size()); };
    std::optional<Explanation> nearest;
    for (const v1::Key& tried : miss.tried()) {
      if (!cache_->policy()->Allows(*caller_, Right::kRead, tried.namespace_())) continue;
      KC_ASSIGN_OR_RETURN(const std::vector<v1::Entry>* entries,
                          Entries(store::KeyPrefix(tried.namespace_(), tried.kind(), name_prefix)));
      for (const v1::Entry& entry : *entries) {
        if (FromProto(entry.create_time()) >= FromProto(miss.time())) continue;
        Explanation candidate = Compare(miss.request(), entry);
        if (!nearest || distance(candidate) < distance(*nearest)) nearest = std::move(candidate);
      }
    }
    return nearest;
  }

  static Explanation Compare(const v1::GetRequest& request, const v1::Entry& entry) {
    Explanation explanation;
    *explanation.mutable_nearest() = entry.key();
    explanation.set_cause(entry.key().name() != request.key().name() ? Response::OTHER_NAME
                          : entry.key().config_hash() != request.key().config_hash()
                              ? Response::OTHER_CONFIG
                              : Response::OTHER_RANK);
    if (request.fields().empty()) return explanation;

    std::map<std::string_view, std::pair<std::string_view, std::string_view>> sides;
    for (const auto& field : request.fields()) sides[field.first].first = field.second;
    for (const auto& field : entry.fields()) sides[field.first].second = field.second;
    for (const auto& [field, values] : sides) {
      if (values.first == values.second) continue;
      Response::Difference& difference = *explanation.add_differences();
      *difference.mutable_field() = field;
      *difference.mutable_wanted() = values.first;
      *difference.mutable_stored() = values.second;
    }
    return explanation;
  }

  // Consecutive misses tend to have one kind, so each scan is cached.
  absl::StatusOr<const std::vector<v1::Entry>*> Entries(const std::string& prefix) {
    const auto [scan, is_new] = scans_.try_emplace(prefix);
    if (is_new) {
      KC_ASSIGN_OR_RETURN(store::Store::Page page, cache_->store().Scan(prefix, "", kMaxCompared));
      scan->second = std::move(page.entries);
    }
    return &scan->second;
  }

  Cache* const cache_;
  const Caller* const caller_;
  std::map<std::string, std::vector<v1::Entry>> scans_;
};

}  // namespace

absl::StatusOr<Response> ExplainMisses(Cache& cache, const Caller& caller,
                                       const v1::ExplainMissesRequest& request) {
  if (request.limit() < 0) return absl::InvalidArgumentError("the limit is negative");
  const int limit = request.limit() == 0 ? kDefaultLimit : request.limit();
  Explainer explainer(&cache, &caller);
  Response response;
  size_t bytes = 0;
  std::vector<Miss> misses = cache.history().MissesOf(caller.name);
  std::ranges::reverse(misses);
  for (const Miss& miss : misses) {
    if (response.misses_size() == limit) break;
    if (!request.run_id().empty() && miss.run_id() != request.run_id()) continue;
    if (!request.label().empty() && miss.label() != request.label()) continue;
    KC_ASSIGN_OR_RETURN(Explanation explanation, explainer.Explain(miss));
    bytes += explanation.ByteSizeLong();
    if (bytes > kMaxResponseBytes) break;
    *response.add_misses() = std::move(explanation);
  }
  return response;
}

}  // namespace kerncache::cache
