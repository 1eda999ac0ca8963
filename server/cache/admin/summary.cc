#include "server/cache/admin/summary.h"

#include <algorithm>
#include <set>

#include "absl/hash/hash.h"
#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"

namespace kerncache::cache {
namespace {

using Request = v1::SummarizeRequest;

constexpr size_t kMaxGroups = 1000;
constexpr uint64_t kGroupMemory = 512;

std::string AgeLabel(absl::Duration age) {
  constexpr std::pair<const char*, int> kHours[] = {
      {"hour", 1}, {"day", 24}, {"week", 7 * 24}, {"month", 30 * 24}};
  for (const auto& [label, hours] : kHours) {
    if (age < absl::Hours(hours)) return label;
  }
  return "older";
}

std::string StartOfField(const v1::Entry& entry, const std::string& name) {
  const auto found = entry.fields().find(name);
  return found == entry.fields().end() ? "" : fmt::format("{:.64}", found->second);
}

std::string ValueIn(int dimension, const v1::Entry& entry, absl::Time now) {
  const v1::Key& key = entry.key();
  switch (dimension) {
    case Request::NAMESPACE:
      return key.namespace_();
    case Request::CONFIG_HASH:
      return key.config_hash();
    case Request::RANK:
      return key.has_rank() ? std::to_string(key.rank()) : "shared";
    case Request::KIND:
      return key.kind();
    case Request::TORCH: {
      const std::string release_and_commit = StartOfField(entry, "torch");
      return release_and_commit.substr(0, release_and_commit.find(' '));
    }
    case Request::GPU:
      return StartOfField(entry, "gpu");
    default:
      return AgeLabel(now - FromProto(entry.use_time()));
  }
}

}  // namespace

void AddTo(v1::Total& total, const v1::Entry& entry) {
  total.set_entries(total.entries() + 1);
  total.set_size(total.size() + entry.size());
  total.set_stored_size(total.stored_size() + entry.stored_size());
}

absl::StatusOr<Summary> Summary::By(std::vector<int> dimensions, const Selection* selection) {
  std::set<int> seen = {Request::DIMENSION_UNSPECIFIED};
  for (const int dimension : dimensions) {
    if (!Request::Dimension_IsValid(dimension) || !seen.insert(dimension).second) {
      return absl::InvalidArgumentError("a dimension to group by is unknown, or given twice");
    }
  }
  Summary summary(std::move(dimensions), selection);
  if (seen.contains(Request::LABEL)) {
    KC_ASSIGN_OR_RETURN(summary.labels_, selection->ReadLabels());
  }
  return summary;
}

absl::Status Summary::Add(const v1::Entry& entry) {
  AddTo(total_, entry);
  if (labels_.names.empty()) return AddToGroup(entry, "");
  const size_t hash = absl::HashOf(store::EncodeKey(entry.key()));
  const auto hash_of = [](const auto& pair) { return pair.first; };
  const auto first = std::ranges::lower_bound(labels_.pairs, hash, {}, hash_of);
  const auto end = std::ranges::upper_bound(labels_.pairs, hash, {}, hash_of);
  if (first == end) return AddToGroup(entry, "");
  for (auto pair = first; pair != end; ++pair) {
    KC_RETURN_IF_ERROR(AddToGroup(entry, labels_.names[pair->second]));
  }
  return absl::OkStatus();
}

absl::Status Summary::AddToGroup(const v1::Entry& entry, const std::string& label) {
  std::vector<std::string> values;
  for (const int dimension : dimensions_) {
    values.push_back(dimension == Request::LABEL ? label
                                                 : ValueIn(dimension, entry, selection_->now()));
  }
  const auto [group, is_new] = groups_.try_emplace(std::move(values));
  AddTo(group->second, entry);
  return is_new && groups_.size() > kMaxGroups ? selection_->ChargeMemory(kGroupMemory)
                                               : absl::OkStatus();
}

v1::SummarizeResponse Summary::Finish() const {
  std::vector<decltype(groups_)::const_pointer> groups;
  for (const auto& group : groups_) groups.push_back(&group);
  std::ranges::stable_sort(groups, std::greater(), [](auto group) { return group->second.size(); });
  groups.resize(std::min(groups.size(), kMaxGroups));
  v1::SummarizeResponse response;
  *response.mutable_total() = total_;
  for (const auto* group : groups) {
    v1::SummarizeResponse::Group& out = *response.add_groups();
    out.mutable_labels()->Add(group->first.begin(), group->first.end());
    *out.mutable_total() = group->second;
  }
  return response;
}

absl::StatusOr<v1::SummarizeResponse> Summarize(Cache& cache, const Caller& caller,
                                                const Request& request) {
  KC_ASSIGN_OR_RETURN(const auto selection,
                      Selection::Local(cache, caller, Selection::Purpose::kRead, request.filter()));
  KC_ASSIGN_OR_RETURN(
      Summary summary,
      Summary::By({request.group_by().begin(), request.group_by().end()}, &selection));
  KC_RETURN_IF_ERROR(
      selection.ForEachLocal([&](const v1::Entry& entry) { return summary.Add(entry); }));
  return summary.Finish();
}

}  // namespace kerncache::cache
