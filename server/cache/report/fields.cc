#include "server/cache/report/fields.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>

#include "absl/hash/hash.h"
#include "absl/strings/str_split.h"
#include "common/status.h"

namespace kerncache::cache {
namespace {

struct KnownField {
  const char* pattern;
  v1::Cause::Type type;
};

// The most telling first. A change of one often brings changes of later ones with it.
constexpr KnownField kKnownFields[] = {
    {"torch", v1::Cause::ENVIRONMENT},
    {"jax", v1::Cause::ENVIRONMENT},
    {"gpu", v1::Cause::ENVIRONMENT},
    {"cuda", v1::Cause::ENVIRONMENT},
    {"triton", v1::Cause::ENVIRONMENT},
    {"python", v1::Cause::ENVIRONMENT},
    {"nvcc", v1::Cause::ENVIRONMENT},
    {"compiler", v1::Cause::ENVIRONMENT},
    {"world_size", v1::Cause::ENVIRONMENT},
    {"cpu*", v1::Cause::ENVIRONMENT},
    {"libc", v1::Cause::ENVIRONMENT},
    {"kerncache_rules", v1::Cause::ENVIRONMENT},
    {"inductor.*", v1::Cause::SETTING},
    {"flags", v1::Cause::SETTING},
    {"*_settings", v1::Cause::SETTING},
    {"input.*", v1::Cause::INPUTS},
    {kOpsField, v1::Cause::EDIT},
    {"header *", v1::Cause::EDIT},
    {"source", v1::Cause::EDIT},
    {"code", v1::Cause::EDIT},
    {"inputs", v1::Cause::INPUTS},
    {"tensors", v1::Cause::INPUTS},
    {"sizes_seen", v1::Cause::INPUTS},
    {"nodes", v1::Cause::EDIT},
    {"graph", v1::Cause::EDIT},
    {"*", v1::Cause::TYPE_UNSPECIFIED},
};

const KnownField* FindField(std::string_view name) {
  const std::string text(name);
  return std::ranges::find_if(kKnownFields, [&](const KnownField& known) {
    return fnmatch(known.pattern, text.c_str(), 0) == 0;
  });
}

size_t CountShared(const std::vector<size_t>& a, const std::vector<size_t>& b) {
  size_t count = 0;
  for (auto x = a.begin(), y = b.begin(); x != a.end() && y != b.end();) {
    const size_t least = std::min(*x, *y);
    count += *x == *y ? 1 : 0;
    if (*x == least) ++x;
    if (*y == least) ++y;
  }
  return count;
}

}  // namespace

v1::Cause::Type TypeOfField(std::string_view name) { return FindField(name)->type; }

std::vector<Difference> Differences(const Fields& wanted, const Fields& stored) {
  std::map<std::string_view, std::pair<std::string_view, std::string_view>> sides;
  for (const auto& field : wanted) sides[field.first].first = field.second;
  for (const auto& field : stored) sides[field.first].second = field.second;
  std::multimap<const KnownField*, Difference> in_order;
  for (const auto& [field, values] : sides) {
    if (values.first == values.second) continue;
    Difference& difference = in_order.emplace(FindField(field), Difference())->second;
    *difference.mutable_field() = field;
    *difference.mutable_wanted() = values.first;
    *difference.mutable_stored() = values.second;
  }
  std::vector<Difference> differences;
  for (auto& [known, difference] : in_order) differences.push_back(std::move(difference));
  return differences;
}

std::vector<std::string_view> NamesOfOps(std::string_view ops) {
  std::vector<std::string_view> names;
  for (const absl::string_view call :
       absl::StrSplit(absl::string_view(ops.data(), ops.size()), ' ', absl::SkipEmpty())) {
    names.push_back(StdView(call.substr(0, call.find('('))));
  }
  return names;
}

FieldHashes::FieldHashes(const Fields& fields) {
  for (const auto& field : fields) {
    if (field.second.empty()) continue;
    names_.push_back(absl::HashOf(field.first));
    fields_.push_back(absl::HashOf(field.first, field.second));
    if (field.first.starts_with("input.")) inputs_ += fields_.back();
    if (field.first != kOpsField) continue;
    for (const std::string_view name : NamesOfOps(field.second)) {
      ops_.push_back(std::hash<std::string_view>()(name));
    }
  }
  for (auto* hashes : {&names_, &fields_, &ops_}) std::ranges::sort(*hashes);
  ops_.erase(std::unique(ops_.begin(), ops_.end()), ops_.end());
}

size_t FieldHashes::Distance(const FieldHashes& other) const {
  const size_t names = names_.size() + other.names_.size() - CountShared(names_, other.names_);
  return names - CountShared(fields_, other.fields_);
}

// Any two graphs agree in most of their fields, which are settings.
bool FieldHashes::IsLike(const FieldHashes& other) const {
  if (!is_graph() || !other.is_graph()) return 2 * Distance(other) <= fields_.size();
  const size_t shared = CountShared(ops_, other.ops_);
  return (inputs_ != 0 && inputs_ == other.inputs_) ||
         3 * shared >= 2 * std::max(ops_.size(), other.ops_.size());
}

}  // namespace kerncache::cache
