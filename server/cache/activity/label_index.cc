#include "server/cache/activity/label_index.h"

#include "absl/hash/hash.h"
#include "common/run.h"
#include "common/units.h"

namespace kerncache::cache {

void LabelIndex::Add(const std::string& label, const LabelList& list, KeyFilter needed) {
  constexpr size_t kMaxMemory = 16 * kMiB;
  constexpr size_t kMemoryPerKey = 80;
  if (labels_.empty() || labels_.back() != label) labels_.push_back(label);
  const auto position = static_cast<uint32_t>(labels_.size() - 1);
  for (const std::string& key : list.keys()) {
    if (memory_ > kMaxMemory && !needed(key)) {
      is_complete_ = false;
      continue;
    }
    std::vector<uint32_t>& known = positions_[absl::HashOf(key)];
    if (known.size() == kMaxLabelsPerEntry || (!known.empty() && known.back() == position))
      continue;
    memory_ += known.empty() ? kMemoryPerKey : 2 * sizeof(position);
    known.push_back(position);
  }
}

std::vector<std::string_view> LabelIndex::LabelsOf(const std::string& row_key) const {
  std::vector<std::string_view> labels;
  if (const auto found = positions_.find(absl::HashOf(row_key)); found != positions_.end()) {
    for (const uint32_t position : found->second) labels.push_back(labels_[position]);
  }
  return labels;
}

}  // namespace kerncache::cache
