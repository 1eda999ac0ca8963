// The entries that match a filter, among those that the caller may access.

#ifndef KERNCACHE_SERVER_CACHE_ADMIN_SELECTION_H_
#define KERNCACHE_SERVER_CACHE_ADMIN_SELECTION_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/cache/cache.h"

namespace kerncache::cache {

// Waits for the caller's share of memory, and for a free slot among the caller's scans. Not
// thread-safe. Its arguments must outlive it.
class Selection {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const v1::Entry&)>;
  // Is called often during long work, and ends it by failing.
  using Checkpoint = absl::FunctionRef<absl::Status()>;

  enum class Purpose { kRead, kPin, kRemove };

  struct LabelsByKey {
    std::vector<std::string> names;
    // Sorted. Each is the hash of a row key, and the index of one of its labels.
    std::vector<std::pair<size_t, size_t>> pairs;
  };

  // Among this node's entries, or among the bucket's. The latter fetches the label's lists.
  static absl::StatusOr<Selection> Local(Cache& cache, const Caller& caller, Purpose purpose,
                                         const v1::Filter& filter);
  static absl::StatusOr<Selection> Remote(Cache& cache, const Caller& caller, Purpose purpose,
                                          const v1::Filter& filter, Checkpoint checkpoint);

  const std::vector<std::string>& namespaces() const { return spaces_; }
  absl::Time now() const { return now_; }
  bool Matches(const v1::Entry& entry) const;

  // Charges for memory that the operation needs beyond one page of entries.
  absl::Status ChargeMemory(uint64_t bytes) const;

  // Whether the filter selects by age alone, if at all, and this entry is old enough.
  bool TakesAllAsOldAs(const v1::Entry& entry) const;

  // Visits the local entries after `cursor` that may match, in order, until `visit` fails.
  absl::Status Walk(const std::string& cursor, size_t step, Visitor visit) const;

  absl::Status ForEachLocal(Visitor visit) const;
  // Also visits the lists of labels that it comes across.
  absl::Status ForEachRemote(Visitor visit, Checkpoint checkpoint) const;

  // All the labels that the caller may see.
  absl::StatusOr<LabelsByKey> ReadLabels() const;

  // The label's lists in the selected namespaces, if the filter asks for all that has the label.
  absl::StatusOr<std::vector<v1::Entry>> WholeLabelLists() const;

 private:
  Selection(Cache* cache, const Caller* caller, const v1::Filter* filter)
      : cache_(cache), caller_(caller), filter_(filter), now_(cache->store().now()) {}

  absl::Status ChooseNamespaces(const Caller& caller, Purpose purpose,
                                std::vector<std::string> existing);
  absl::Status FetchLists(Purpose purpose, Checkpoint checkpoint);
  absl::Status FindLabelled(const Caller& caller, Purpose purpose);

  Cache* cache_;
  const Caller* caller_;
  mutable Charge memory_;
  const v1::Filter* filter_;
  absl::Time now_;
  std::vector<std::string> spaces_;
  std::optional<absl::flat_hash_set<std::string>> labelled_;  // Row keys.
};

// Fills in the labels of entries that are being listed, with `first` before the others.
absl::Status FillLabels(Cache& cache, const Caller& caller, const std::string& first,
                        google::protobuf::RepeatedPtrField<v1::Entry>& entries);

// Waits until the tier has copied an entry to this node, or has failed to.
absl::Status AwaitFetch(Replicator& replicator, const v1::Key& key,
                        Selection::Checkpoint checkpoint);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ADMIN_SELECTION_H_
