#include "server/cache/catalog.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "fmt/core.h"
#include "server/cache/requests.h"

namespace kerncache::cache {
namespace {

constexpr int kDefaultPageSize = 100;
constexpr int kMaxPageSize = 1000;
constexpr size_t kMaxPageBytes = 2 * kMiB;
constexpr int kMaxSkippedPerPage = 100'000;
constexpr size_t kMaxGroups = 1000;

using Visitor = absl::FunctionRef<absl::Status(const v1::Entry&)>;

bool Matches(const v1::Filter& filter, const v1::Entry& entry, absl::Time now) {
  const v1::Key& key = entry.key();
  return (!filter.has_config_hash() || key.config_hash() == filter.config_hash()) &&
         (!filter.has_rank() || (key.has_rank() && key.rank() == filter.rank())) &&
         (!filter.shared() || !key.has_rank()) &&
         (filter.kind().empty() || key.kind() == filter.kind()) &&
         key.name().starts_with(filter.name_prefix()) &&
         (!filter.has_unused_for() ||
          now - FromProto(entry.use_time()) >= FromProto(filter.unused_for()));
}

// The namespaces that a filter selects, given those that exist.
absl::StatusOr<std::vector<std::string>> Select(const Cache& cache, const Caller& caller,
                                                Right right, const v1::Filter& filter,
                                                std::vector<std::string> existing) {
  KC_RETURN_IF_ERROR(CheckRequest(filter));
  const std::shared_ptr<const Policy> policy = cache.policy();
  if (!filter.namespace_().empty()) {
    KC_RETURN_IF_ERROR(policy->Check(caller, right, filter.namespace_()));
    return std::vector{filter.namespace_()};
  }
  if (right != Right::kRead) return std::vector{policy->HomeOf(caller)};
  std::erase_if(existing, [&](auto& space) { return !policy->Allows(caller, right, space); });
  return existing;
}

absl::StatusOr<std::vector<std::string>> SelectLocal(Cache& cache, const Caller& caller,
                                                     Right right, const v1::Filter& filter) {
  std::vector<std::string> existing;
  for (const auto& [space, usage] : cache.store().usage()) existing.push_back(space);
  return Select(cache, caller, right, filter, std::move(existing));
}

// Visits the entries after `cursor` that may match, in order, until `visit` fails.
absl::Status Walk(Cache& cache, const Caller& caller, Right right, const v1::Filter& filter,
                  const std::string& cursor, size_t step, Visitor visit) {
  KC_ASSIGN_OR_RETURN(const auto spaces, SelectLocal(cache, caller, right, filter));
  for (const std::string& space : spaces) {
    const std::string prefix = store::KeyPrefix(space, filter.kind(), filter.name_prefix());
    store::Store::Page page{.cursor = cursor};
    do {
      KC_ASSIGN_OR_RETURN(page, cache.store().Scan(prefix, page.cursor, step));
      for (const v1::Entry& entry : page.entries) KC_RETURN_IF_ERROR(visit(entry));
    } while (!page.cursor.empty());
  }
  return absl::OkStatus();
}

absl::Status ForEachMatch(Cache& cache, const Caller& caller, Right right, const v1::Filter& filter,
                          Visitor visit) {
  const absl::Time now = cache.store().now();
  return Walk(cache, caller, right, filter, "", kMaxPageSize, [&](const v1::Entry& entry) {
    return Matches(filter, entry, now) ? visit(entry) : absl::OkStatus();
  });
}

// Like ForEachMatch, but `pause` is called for the entries that do not match, too.
absl::Status ForEachRemoteMatch(Cache& cache, const Caller& caller, Right right,
                                const v1::Filter& filter, Visitor visit,
                                absl::FunctionRef<absl::Status()> pause) {
  Tier* tier = cache.tier();
  if (tier == nullptr) return absl::FailedPreconditionError("the daemon runs without --remote");
  KC_ASSIGN_OR_RETURN(const auto spaces, Select(cache, caller, right, filter, tier->namespaces()));
  const absl::Time now = cache.store().now();
  const auto config = filter.has_config_hash() ? std::optional(filter.config_hash()) : std::nullopt;
  for (const std::string& space : spaces) {
    if (!tier->Covers(space)) {
      return absl::FailedPreconditionError(
          fmt::format("namespace {} is not kept in the bucket", Quote(space)));
    }
    KC_RETURN_IF_ERROR(tier->List(space, config, [&](const v1::Entry& entry) {
      if (Matches(filter, entry, now)) KC_RETURN_IF_ERROR(visit(entry));
      return pause();
    }));
  }
  return absl::OkStatus();
}

void Add(const v1::Entry& entry, v1::Total& total) {
  total.set_entries(total.entries() + 1);
  total.set_size(total.size() + entry.size());
  total.set_stored_size(total.stored_size() + entry.stored_size());
}

// Holds the progress of long work, and passes it on now and then.
template <typename Progress>
class Reporter {
 public:
  explicit Reporter(absl::FunctionRef<bool(const Progress&)> report) : report_(report) {}

  bool due() const { return absl::Now() - last_ >= absl::Seconds(1); }
  absl::Status ReportIfDue() { return due() ? Report() : absl::OkStatus(); }
  absl::Status Report() {
    last_ = absl::Now();
    return report_(progress) ? absl::OkStatus() : absl::CancelledError("the caller has gone");
  }

  Progress progress;

 private:
  const absl::FunctionRef<bool(const Progress&)> report_;
  absl::Time last_ = absl::Now();
};

std::string AgeLabel(absl::Duration age) {
  constexpr std::pair<const char*, int> kHours[] = {
      {"hour", 1}, {"day", 24}, {"week", 7 * 24}, {"month", 30 * 24}};
  for (const auto& [label, hours] : kHours) {
    if (age < absl::Hours(hours)) return label;
  }
  return "older";
}

std::string Label(int dimension, const v1::Entry& entry, absl::Time now) {
  const v1::Key& key = entry.key();
  switch (dimension) {
    case v1::SummarizeRequest::NAMESPACE:
      return key.namespace_();
    case v1::SummarizeRequest::CONFIG_HASH:
      return key.config_hash();
    case v1::SummarizeRequest::RANK:
      return key.has_rank() ? std::to_string(key.rank()) : "shared";
    case v1::SummarizeRequest::KIND:
      return key.kind();
    default:
      return AgeLabel(now - FromProto(entry.use_time()));
  }
}

}  // namespace

absl::StatusOr<v1::ListResponse> List(Cache& cache, const Caller& caller,
                                      const v1::ListRequest& request) {
  if (request.page_size() < 0) return absl::InvalidArgumentError("the page size is negative");
  const int page_size =
      request.page_size() == 0 ? kDefaultPageSize : std::min(request.page_size(), kMaxPageSize);
  std::string cursor;
  if (!absl::WebSafeBase64Unescape(request.page_token(), &cursor) ||
      (!cursor.empty() && std::ranges::count(cursor, '\0') != 4)) {
    return absl::InvalidArgumentError("the page token is not one that this daemon gave out");
  }

  const absl::Time now = cache.store().now();
  v1::ListResponse response;
  v1::Key last;
  size_t bytes = 0;
  int skipped = 0;
  auto visit = [&](const v1::Entry& entry) {
    if (response.entries_size() == page_size || bytes > kMaxPageBytes ||
        skipped == kMaxSkippedPerPage) {
      response.set_next_page_token(absl::WebSafeBase64Escape(store::EncodeKey(last)));
      return absl::CancelledError();
    }
    last = entry.key();
    if (Matches(request.filter(), entry, now)) {
      v1::Entry& listed = *response.add_entries() = entry;
      listed.clear_files();
      listed.clear_fields();
      bytes += listed.ByteSizeLong();
    } else {
      ++skipped;
    }
    return absl::OkStatus();
  };
  const absl::Status status =
      Walk(cache, caller, Right::kRead, request.filter(), cursor, page_size + 1, visit);
  if (!absl::IsCancelled(status)) KC_RETURN_IF_ERROR(status);
  return response;
}

absl::StatusOr<v1::SummarizeResponse> Summarize(Cache& cache, const Caller& caller,
                                                const v1::SummarizeRequest& request) {
  std::set<int> seen = {v1::SummarizeRequest::DIMENSION_UNSPECIFIED};
  for (const int dimension : request.group_by()) {
    if (!v1::SummarizeRequest::Dimension_IsValid(dimension) || !seen.insert(dimension).second) {
      return absl::InvalidArgumentError("a dimension to group by is unknown, or given twice");
    }
  }

  const absl::Time now = cache.store().now();
  v1::SummarizeResponse response;
  std::map<std::vector<std::string>, v1::Total> totals;
  KC_RETURN_IF_ERROR(ForEachMatch(cache, caller, Right::kRead, request.filter(), [&](auto& entry) {
    std::vector<std::string> labels;
    for (const int dimension : request.group_by()) labels.push_back(Label(dimension, entry, now));
    Add(entry, totals[std::move(labels)]);
    Add(entry, *response.mutable_total());
    return absl::OkStatus();
  }));

  std::vector<decltype(totals)::const_pointer> groups;
  for (const auto& group : totals) groups.push_back(&group);
  std::ranges::stable_sort(groups, std::greater(), [](auto group) { return group->second.size(); });
  groups.resize(std::min(groups.size(), kMaxGroups));
  for (const auto* group : groups) {
    v1::SummarizeResponse::Group& out = *response.add_groups();
    out.mutable_labels()->Add(group->first.begin(), group->first.end());
    *out.mutable_total() = group->second;
  }
  return response;
}

absl::StatusOr<v1::Total> Purge(Cache& cache, const Caller& caller,
                                const v1::PurgeRequest& request) {
  v1::Total total;
  KC_RETURN_IF_ERROR(
      ForEachMatch(cache, caller, Right::kDelete, request.filter(), [&](auto& entry) {
        if (entry.pinned() && !request.include_pinned()) return absl::OkStatus();
        Add(entry, total);
        return request.dry_run() ? absl::OkStatus() : cache.store().Delete(entry.key()).status();
      }));
  return total;
}

absl::Status Verify(Cache& cache, const Caller& caller, const v1::VerifyRequest& request,
                    absl::FunctionRef<bool(const v1::VerifyProgress&)> report) {
  constexpr int kMaxKeysPerReport = 500;
  Reporter reporter(report);
  v1::VerifyProgress& progress = reporter.progress;
  auto record = [&](const v1::Entry& entry, const absl::Status& status) -> absl::Status {
    if (absl::IsDataLoss(status)) {
      *progress.add_damaged() = entry.key();
    } else {
      KC_RETURN_IF_ERROR(status);
    }
    Add(entry, *progress.mutable_checked());
    if (reporter.due() || progress.damaged_size() == kMaxKeysPerReport) {
      KC_RETURN_IF_ERROR(reporter.Report());
      progress.clear_damaged();
    }
    return absl::OkStatus();
  };

  KC_ASSIGN_OR_RETURN(const auto spaces,
                      SelectLocal(cache, caller, Right::kRead, request.filter()));
  KC_ASSIGN_OR_RETURN(const std::vector<v1::Key> dropped, cache.store().VerifyRecords());
  for (const v1::Key& key : dropped) {
    v1::Entry entry;
    *entry.mutable_key() = key;
    if (std::ranges::count(spaces, key.namespace_()) > 0 &&
        Matches(request.filter(), entry, cache.store().now())) {
      KC_RETURN_IF_ERROR(record(entry, absl::DataLossError("its record was lost")));
    }
  }

  auto check = [&](const v1::Entry& entry) -> absl::Status {
    KC_ASSIGN_OR_RETURN(const std::optional<store::Reader> reader, cache.store().Peek(entry.key()));
    return record(entry, reader ? reader->Verify() : absl::OkStatus());
  };
  KC_RETURN_IF_ERROR(ForEachMatch(cache, caller, Right::kRead, request.filter(), check));
  return reporter.Report();
}

absl::Status Prefetch(Cache& cache, const Caller& caller, const v1::PrefetchRequest& request,
                      absl::FunctionRef<bool(const v1::PrefetchProgress&)> report) {
  Reporter reporter(report);
  v1::PrefetchProgress& progress = reporter.progress;
  auto fetch = [&](const v1::Entry& entry) {
    auto is_here = [&] { return cache.store().ChecksumOf(entry.key()).has_value(); };
    const bool was_here = is_here();
    while (!was_here && !cache.tier()->Fetch(entry.key(), absl::Now() + absl::Seconds(1))) {
      KC_RETURN_IF_ERROR(reporter.ReportIfDue());
    }
    Add(entry, was_here    ? *progress.mutable_present()
               : is_here() ? *progress.mutable_fetched()
                           : *progress.mutable_failed());
    return absl::OkStatus();
  };
  KC_RETURN_IF_ERROR(ForEachRemoteMatch(cache, caller, Right::kRead, request.filter(), fetch,
                                        [&] { return reporter.ReportIfDue(); }));
  return reporter.Report();
}

absl::Status PurgeRemote(Cache& cache, const Caller& caller, const v1::PurgeRemoteRequest& request,
                         absl::FunctionRef<bool(const v1::Total&)> report) {
  Reporter reporter(report);
  auto remove = [&](const v1::Entry& entry) {
    if (entry.pinned() && !request.include_pinned()) return absl::OkStatus();
    Add(entry, reporter.progress);
    return request.dry_run() ? absl::OkStatus() : cache.tier()->Delete(entry.key()).status();
  };
  KC_RETURN_IF_ERROR(ForEachRemoteMatch(cache, caller, Right::kDelete, request.filter(), remove,
                                        [&] { return reporter.ReportIfDue(); }));
  return reporter.Report();
}

}  // namespace kerncache::cache
