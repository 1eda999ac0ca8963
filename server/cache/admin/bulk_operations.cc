#include "server/cache/admin/bulk_operations.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"
#include "server/cache/admin/selection.h"
#include "server/cache/admin/summary.h"

namespace kerncache::cache {
namespace {

constexpr int kDefaultPageSize = 100;
constexpr int kMaxPageSize = 1000;
constexpr size_t kMaxPageBytes = 2 * kMiB;
constexpr int kMaxSkippedPerPage = 100'000;
constexpr size_t kFetchStep = 256;

using Purpose = Selection::Purpose;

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

  KC_ASSIGN_OR_RETURN(const auto selection,
                      Selection::Local(cache, caller, Purpose::kRead, request.filter()));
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
    if (selection.Matches(entry)) {
      v1::Entry& listed = *response.add_entries() = entry;
      listed.clear_files();
      listed.clear_fields();
      bytes += listed.ByteSizeLong();
    } else {
      ++skipped;
    }
    return absl::OkStatus();
  };
  const absl::Status status = selection.Walk(cursor, page_size + 1, visit);
  if (!absl::IsCancelled(status)) KC_RETURN_IF_ERROR(status);
  KC_RETURN_IF_ERROR(
      FillLabels(cache, caller, request.filter().label(), *response.mutable_entries()));
  return response;
}

absl::StatusOr<v1::Total> Purge(Cache& cache, const Caller& caller,
                                const v1::PurgeRequest& request) {
  KC_ASSIGN_OR_RETURN(const auto selection,
                      Selection::Local(cache, caller, Purpose::kRemove, request.filter()));
  v1::Total total;
  bool spared_pins = false;
  KC_RETURN_IF_ERROR(selection.ForEachLocal([&](const v1::Entry& entry) {
    if (entry.pinned() && !request.include_pinned()) {
      spared_pins = true;
      return absl::OkStatus();
    }
    AddTo(total, entry);
    return request.dry_run() ? absl::OkStatus() : cache.store().Delete(entry.key()).status();
  }));
  if (request.dry_run()) return total;

  // Delete the label's lists too. Otherwise a later purge of another label would spare the entries
  // that the two share.
  if (!spared_pins) {
    KC_ASSIGN_OR_RETURN(const std::vector<v1::Entry> lists, selection.WholeLabelLists());
    for (const v1::Entry& list : lists)
      KC_RETURN_IF_ERROR(cache.store().Delete(list.key()).status());
  }
  for (const std::string& space : selection.namespaces()) {
    KC_RETURN_IF_ERROR(cache.labels().DropEmpty(space));
  }
  return total;
}

absl::StatusOr<v1::Total> PinMatching(Cache& cache, const Caller& caller,
                                      const v1::PinMatchingRequest& request) {
  KC_ASSIGN_OR_RETURN(const auto selection,
                      Selection::Local(cache, caller, Purpose::kPin, request.filter()));
  const auto pin = [&](const v1::Entry& entry) {
    if (entry.pinned() == request.pinned()) return absl::OkStatus();
    return cache.store().SetPinned(entry.key(), request.pinned()).status();
  };
  // Pin the label's lists too: if they were evicted, its entries could not be unpinned by label.
  KC_ASSIGN_OR_RETURN(const std::vector<v1::Entry> lists, selection.WholeLabelLists());
  for (const v1::Entry& list : lists) KC_RETURN_IF_ERROR(pin(list));
  v1::Total total;
  KC_RETURN_IF_ERROR(selection.ForEachLocal([&](const v1::Entry& entry) {
    const absl::Status status = pin(entry);
    if (status.ok()) AddTo(total, entry);
    return WithContext(status, fmt::format("stopped after {} entries", total.entries()));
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
    AddTo(*progress.mutable_checked(), entry);
    if (reporter.due() || progress.damaged_size() == kMaxKeysPerReport) {
      KC_RETURN_IF_ERROR(reporter.Report());
      progress.clear_damaged();
    }
    return absl::OkStatus();
  };

  KC_ASSIGN_OR_RETURN(const auto selection,
                      Selection::Local(cache, caller, Purpose::kRead, request.filter()));
  KC_ASSIGN_OR_RETURN(const std::vector<v1::Key> dropped, cache.store().VerifyRecords());
  for (const v1::Key& key : dropped) {
    v1::Entry entry;
    *entry.mutable_key() = key;
    if (std::ranges::count(selection.namespaces(), key.namespace_()) > 0 &&
        selection.Matches(entry)) {
      KC_RETURN_IF_ERROR(record(entry, absl::DataLossError("its record was lost")));
    }
  }

  auto check = [&](const v1::Entry& entry) -> absl::Status {
    KC_ASSIGN_OR_RETURN(const std::optional<store::Reader> reader, cache.store().Peek(entry.key()));
    const absl::Status status = [&] {
      const PerUserSemaphore::Slot slot = cache.admission().transfers().Acquire(caller.name);
      return reader ? reader->Verify() : absl::OkStatus();
    }();
    return record(entry, status);
  };
  KC_RETURN_IF_ERROR(selection.ForEachLocal(check));
  return reporter.Report();
}

absl::Status Prefetch(Cache& cache, const Caller& caller, const v1::PrefetchRequest& request,
                      absl::FunctionRef<bool(const v1::PrefetchProgress&)> report) {
  Reporter reporter(report);
  const auto checkpoint = [&] { return reporter.ReportIfDue(); };
  KC_ASSIGN_OR_RETURN(const auto selection, Selection::Remote(cache, caller, Purpose::kRead,
                                                              request.filter(), checkpoint));
  v1::PrefetchProgress& progress = reporter.progress;
  Replicator& replicator = *cache.replicator();
  auto is_here = [&](const v1::Key& key) { return cache.store().ChecksumOf(key).has_value(); };
  std::vector<v1::Entry> wanted;
  auto fetch = [&]() -> absl::Status {
    std::vector<v1::Key> keys;
    for (const v1::Entry& entry : wanted) keys.push_back(entry.key());
    absl::Status going_on;
    const std::vector<bool> done =
        replicator.FetchAll(keys, [&] { return (going_on = checkpoint()).ok(); });
    KC_RETURN_IF_ERROR(going_on);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!done[i] && !is_here(keys[i]))
        KC_RETURN_IF_ERROR(AwaitFetch(replicator, keys[i], checkpoint));
      if (keys[i].kind() == kLabelKind) continue;
      AddTo(is_here(keys[i]) ? *progress.mutable_fetched() : *progress.mutable_failed(), wanted[i]);
    }
    wanted.clear();
    return absl::OkStatus();
  };
  auto note = [&](const v1::Entry& entry) {
    if (entry.key().kind() != kLabelKind && is_here(entry.key())) {
      AddTo(*progress.mutable_present(), entry);
    } else {
      wanted.push_back(entry);
    }
    return wanted.size() == kFetchStep ? fetch() : absl::OkStatus();
  };
  KC_RETURN_IF_ERROR(selection.ForEachRemote(note, checkpoint));
  KC_RETURN_IF_ERROR(fetch());
  return reporter.Report();
}

absl::Status PurgeRemote(Cache& cache, const Caller& caller, const v1::PurgeRemoteRequest& request,
                         absl::FunctionRef<bool(const v1::Total&)> report) {
  Reporter reporter(report);
  const auto checkpoint = [&] { return reporter.ReportIfDue(); };
  KC_ASSIGN_OR_RETURN(const auto selection, Selection::Remote(cache, caller, Purpose::kRemove,
                                                              request.filter(), checkpoint));
  KC_ASSIGN_OR_RETURN(std::vector<v1::Entry> lists, selection.WholeLabelLists());
  auto remove = [&](const v1::Entry& entry) {
    if (entry.key().kind() == kLabelKind) {
      // A list is written after the entries that it names, so they are at least as old.
      if (selection.TakesAllAsOldAs(entry)) lists.push_back(entry);
      return absl::OkStatus();
    }
    if (entry.pinned() && !request.include_pinned()) return absl::OkStatus();
    AddTo(reporter.progress, entry);
    return request.dry_run() ? absl::OkStatus() : cache.replicator()->Delete(entry.key()).status();
  };
  KC_RETURN_IF_ERROR(selection.ForEachRemote(remove, checkpoint));
  for (const v1::Entry& list : lists) {
    if (!request.dry_run()) KC_RETURN_IF_ERROR(cache.replicator()->Delete(list.key()).status());
  }
  return reporter.Report();
}

}  // namespace kerncache::cache
