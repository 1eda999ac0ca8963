// What the fields of two keys say of how they differ. docs/report.md lists the fields that have a
// meaning here.

#ifndef KERNCACHE_SERVER_CACHE_REPORT_FIELDS_H_
#define KERNCACHE_SERVER_CACHE_REPORT_FIELDS_H_

#include <string>
#include <string_view>
#include <vector>

#include "kerncache/v1/admin.pb.h"
#include "server/cache/activity/run.h"

namespace kerncache::cache {

using Difference = v1::ExplainMissesResponse::Difference;

// A graph's calls, such as "matmul(input,input) view(matmul,8,16)", each where it first occurs.
inline constexpr char kOpsField[] = "ops";

// The kind of change that a difference in this field is, or TYPE_UNSPECIFIED.
v1::Cause::Type TypeOfField(std::string_view name);

// The most telling come first.
std::vector<Difference> Differences(const Fields& wanted, const Fields& stored);

// The names of the calls, without their arguments.
std::vector<std::string_view> NamesOfOps(std::string_view ops);

// Fields as hashes, so that a miss can be compared with thousands of candidates.
class FieldHashes {
 public:
  explicit FieldHashes(const Fields& fields);

  bool is_graph() const { return !ops_.empty(); }
  bool HasOpsOf(const FieldHashes& other) const { return ops_ == other.ops_; }
  // The number of fields that differ.
  size_t Distance(const FieldHashes& other) const;
  // Whether they are likely to be two versions of one thing.
  bool IsLike(const FieldHashes& other) const;

 private:
  // All are sorted.
  std::vector<size_t> names_;
  std::vector<size_t> fields_;
  std::vector<size_t> ops_;
  size_t inputs_ = 0;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPORT_FIELDS_H_
