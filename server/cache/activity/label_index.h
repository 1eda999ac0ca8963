#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_LABEL_INDEX_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_LABEL_INDEX_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "server/cache/activity/records.pb.h"

namespace kerncache::cache {

// The labels of each key, which is the reverse of what the lists hold. Not thread-safe while lists
// are being added.
class LabelIndex {
 public:
  using KeyFilter = absl::FunctionRef<bool(const std::string& row_key)>;

  // The lists of one label come one after the other. Once the index has reached its size limit, it
  // takes only the keys that are `needed`.
  void Add(const std::string& label, const LabelList& list, KeyFilter needed);

  // Up to kMaxLabelsPerEntry of them. The views live as long as the index.
  std::vector<std::string_view> LabelsOf(const std::string& row_key) const;

  // Whether it has left out no key.
  bool is_complete() const { return is_complete_; }

 private:
  std::vector<std::string> labels_;
  absl::flat_hash_map<size_t, std::vector<uint32_t>> positions_;  // In `labels_`, by a key's hash.
  size_t memory_ = 0;
  bool is_complete_ = true;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_LABEL_INDEX_H_
