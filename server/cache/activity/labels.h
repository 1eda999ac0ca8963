// Which entries the runs of each label have made or used.
//
// A label's keys are kept in lists, which are entries themselves, in the namespace that its runs
// write. So they count against that namespace's space, are private with it, and reach the remote
// tier as its other entries do. Each node writes lists of its own, so that none overwrites
// another's.

#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_LABELS_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_LABELS_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/activity/label_index.h"
#include "server/cache/activity/records.pb.h"
#include "server/store/store.h"

namespace kerncache::cache {

// The kind of the lists, which callers neither see nor write. A list's config hash is its label.
inline constexpr char kLabelKind[] = "kerncache_label";

// Thread-safe. The store must outlive it.
class Labels {
 public:
  // `on_write` is told of each list that has changed.
  Labels(store::Store* store, std::function<void(const v1::Key&)> on_write);

  // Adds a key to the list of a label in `space`, at the next Flush.
  void Add(const std::string& space, const std::string& label, const v1::Key& key);

  // A list that cannot be written, as for lack of room, goes without its new keys.
  void Flush();

  // The one list of a label that all nodes write. See Prefetcher.
  static v1::Key ListOfLatestRun(const std::string& space, const std::string& label);

  absl::Status Write(const v1::Key& key, const LabelList& list);

  // The lists in a namespace: those of one label, or of all.
  absl::StatusOr<std::vector<v1::Entry>> Lists(const std::string& space,
                                               const std::string& label = "");

  // A list that has gone or is damaged has no keys.
  absl::StatusOr<LabelList> Read(const v1::Key& list);

  // Has at least the `needed` keys of the namespace's lists. It is kept for a few seconds, so that
  // the pages of a listing do not each read every list.
  absl::StatusOr<std::shared_ptr<const LabelIndex>> Index(const std::string& space,
                                                          LabelIndex::KeyFilter needed);

  // Call after others have stored or removed an entry, which may be a list. Takes no lock.
  void NoteChange(const v1::Key& key) {
    if (key.kind() == kLabelKind) ++changes_;
  }

  // Removes the lists in a namespace of whose entries this node has none left.
  absl::Status DropEmpty(const std::string& space);

 private:
  using LabelId = std::pair<std::string, std::string>;  // A namespace and a label.

  struct KeptIndex {
    std::shared_ptr<const LabelIndex> index;
    uint64_t changes;  // Before it was made.
    absl::Time used;   // By the steady clock.
  };

  absl::Status Extend(const LabelId& label_id, std::set<std::string> keys);

  store::Store& store_;
  const std::function<void(const v1::Key&)> on_write_;
  const std::string node_;

  absl::Mutex writing_mu_ ABSL_ACQUIRED_BEFORE(mu_);
  absl::Mutex mu_;
  std::map<LabelId, std::set<std::string>> pending_ ABSL_GUARDED_BY(mu_);
  std::map<std::string, KeptIndex> indexes_ ABSL_GUARDED_BY(mu_);  // By namespace.
  std::atomic<uint64_t> changes_ = 0;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_LABELS_H_
