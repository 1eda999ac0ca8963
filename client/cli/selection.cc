#include "client/cli/selection.h"

#include "client/cli/output.h"
#include "client/cpp/settings.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

constexpr char kShared[] = "shared";

template <typename KeyOrFilter>
absl::Status SetRank(const std::string& word, KeyOrFilter& target) {
  uint32_t rank = 0;
  KC_RETURN_IF_ERROR(Into(rank)(word));
  target.set_rank(rank);
  return absl::OkStatus();
}

}  // namespace

void AddKeyParameters(Command& command, v1::Key& key) {
  command.Argument("NAME", "The entry's name", Into(*key.mutable_name()));
  command.Option("--config-hash", "HASH", "The configuration that it belongs to (default: none)",
                 Into(*key.mutable_config_hash()));
  command.Option("--rank", "N", "The rank that it belongs to (default: shared)",
                 [&key](const std::string& word) {
                   return word == kShared ? absl::OkStatus() : SetRank(word, key);
                 });
  command.Option("--kind", "KIND", "Such as fx_graph or triton (default: blob)",
                 Into(*key.mutable_kind()));
  command.Option("--namespace", "NS", "Its namespace (default: $KERNCACHE_NAMESPACE, or your own)",
                 Into(*key.mutable_namespace_()));
}

void AddKeyFilterOptions(Command& command, v1::Filter& filter) {
  command.Option("--namespace", "NS", "Only entries in this namespace",
                 Into(*filter.mutable_namespace_()));
  command.Option(
      "--config-hash", "HASH", "Only entries with this config hash",
      [&filter](const std::string& word) { return Into(*filter.mutable_config_hash())(word); });
  command.Option("--rank", "N|shared", "Only entries of this rank",
                 [&filter](const std::string& word) {
                   if (word != kShared) return SetRank(word, filter);
                   filter.set_shared(true);
                   return absl::OkStatus();
                 });
  command.Option("--kind", "KIND", "Only entries of this kind", Into(*filter.mutable_kind()));
}

void AddFilterOptions(Command& command, v1::Filter& filter) {
  AddKeyFilterOptions(command, filter);
  command.Option("--prefix", "TEXT", "Only entries whose name starts like this",
                 Into(*filter.mutable_name_prefix()));
  command.Option("--unused-for", "TIME", "Only entries neither read nor written for, say, 7d",
                 [&filter](const std::string& word) -> absl::Status {
                   KC_ASSIGN_OR_RETURN(const absl::Duration age, ParseDuration(word));
                   *filter.mutable_unused_for() = ToProto(age);
                   return absl::OkStatus();
                 });
  command.Option("--label", "NAME", "Only entries that runs with this label made or used",
                 IntoLabel(*filter.mutable_label()));
}

Setter IntoLabel(std::string& target) {
  return [&target](const std::string& word) { return CheckLabelText(target = word); };
}

Setter IntoRunId(std::string& target) {
  return [&target](const std::string& word) {
    return word.empty() ? absl::InvalidArgumentError("the run's id is empty") : Into(target)(word);
  };
}

absl::StatusOr<v1::Key> FindByName(const std::string& name, const v1::Filter& filter,
                                   const Client& client) {
  const v1::Key exact = KeyFrom(filter, name);
  KC_ASSIGN_OR_RETURN(const std::optional<v1::Entry> entry, client.Describe(exact));
  if (entry) return entry->key();

  v1::Filter named = filter;
  named.set_name_prefix(name);
  std::vector<v1::Key> keys;
  KC_RETURN_IF_ERROR(client.List(named, [&](const v1::Entry& listed) {
    if (listed.key().name() == name) keys.push_back(listed.key());
    return absl::OkStatus();
  }));
  if (keys.empty()) return Miss(exact);
  if (keys.size() == 1) return keys.front();

  constexpr size_t kShown = 16;
  std::string message = fmt::format("{} entries have that name; choose with options:", keys.size());
  for (size_t i = 0; i < std::min(keys.size(), kShown); ++i) message += "\n  " + FormatKey(keys[i]);
  return absl::InvalidArgumentError(message);
}

v1::Key KeyFrom(const v1::Filter& filter, const std::string& name) {
  v1::Key key;
  key.set_namespace_(filter.namespace_());
  key.set_config_hash(filter.config_hash());
  if (filter.has_rank()) key.set_rank(filter.rank());
  key.set_kind(filter.kind());
  key.set_name(name);
  return key;
}

absl::Status Miss(const v1::Key& key) { return absl::NotFoundError("miss: no " + FormatKey(key)); }

}  // namespace kerncache::cli
