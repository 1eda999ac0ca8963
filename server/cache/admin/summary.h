// Adds up entries by group.

#ifndef KERNCACHE_SERVER_CACHE_ADMIN_SUMMARY_H_
#define KERNCACHE_SERVER_CACHE_ADMIN_SUMMARY_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cache/admin/selection.h"

namespace kerncache::cache {

void AddTo(v1::Total& total, const v1::Entry& entry);

// Not thread-safe.
class Summary {
 public:
  // Each dimension is a v1::SummarizeRequest::Dimension. The selection must outlive the summary.
  static absl::StatusOr<Summary> By(std::vector<int> dimensions, const Selection* selection);

  absl::Status Add(const v1::Entry& entry);
  v1::SummarizeResponse Finish() const;

 private:
  Summary(std::vector<int> dimensions, const Selection* selection)
      : dimensions_(std::move(dimensions)), selection_(selection) {}

  absl::Status AddToGroup(const v1::Entry& entry, const std::string& label);

  std::vector<int> dimensions_;
  const Selection* selection_;
  Selection::LabelsByKey labels_;  // Empty unless they are a dimension.
  std::map<std::vector<std::string>, v1::Total> groups_;
  v1::Total total_;
};

absl::StatusOr<v1::SummarizeResponse> Summarize(Cache& cache, const Caller& caller,
                                                const v1::SummarizeRequest& request);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ADMIN_SUMMARY_H_
