#include "server/daemon/config_file.h"

#include <grp.h>
#include <pwd.h>
#include <toml++/toml.h>

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/text.h"
#include "common/units.h"

namespace kerncache::daemon {
namespace {

using Keys = std::map<std::string, const toml::node*>;

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string Origin(const toml::source_region& source) {
  return fmt::format("{}:{}", source.path ? *source.path : "", source.begin.line);
}

absl::Status ErrorAt(const toml::node& node, std::string_view what) {
  return absl::InvalidArgumentError(fmt::format("{}: {}", Origin(node.source()), what));
}

std::string_view LastPart(std::string_view key) { return key.substr(key.rfind('.') + 1); }

absl::Status UnknownKey(const toml::node& node, const std::string& key,
                        const std::vector<std::string>& known) {
  // A key that is spelled right may have slipped under the wrong table's heading.
  for (const Setting& setting : AllSettings()) {
    if (LastPart(setting.key) != LastPart(key)) continue;
    const size_t dot = setting.key.find('.');
    return ErrorAt(node, fmt::format("unknown key {}; {} belongs {}", Quote(key), LastPart(key),
                                     dot == std::string::npos
                                         ? "above the first [table]"
                                         : fmt::format("under [{}]", setting.key.substr(0, dot))));
  }
  const std::string nearest = std::ranges::min(
      known, {}, [&](const std::string& other) { return EditDistance(key.substr(0, 64), other); });
  return ErrorAt(node, fmt::format("unknown key {}; did you mean {}?", Quote(key), Quote(nearest)));
}

absl::StatusOr<const toml::table*> TableAt(const toml::node& node, std::string_view name) {
  if (node.is_table()) return node.as_table();
  return ErrorAt(node, fmt::format("{0} must be a table: write [{0}] on a line of its own", name));
}

// Returns a table's keys in their usual spelling, each after `prefix`.
absl::StatusOr<Keys> KeysOf(const toml::table& table, const std::string& prefix,
                            const std::vector<std::string>& known) {
  Keys keys;
  for (const auto& [written, node] : table) {
    const std::string key =
        prefix + absl::StrReplaceAll(absl::AsciiStrToLower(AbslView(written.str())), {{"-", "_"}});
    if (std::ranges::count(known, key) == 0) return UnknownKey(node, key, known);
    if (!keys.emplace(key, &node).second) return ErrorAt(node, key + " is set twice");
  }
  return keys;
}

// Quotes are optional around numbers, and a list reads as its items with commas between.
absl::StatusOr<std::string> TextOf(const toml::node& node) {
  if (node.is_string()) return std::string(absl::StripAsciiWhitespace(node.as_string()->get()));
  if (node.is_integer()) return std::to_string(node.as_integer()->get());
  if (node.is_boolean()) return node.as_boolean()->get() ? "true" : "false";
  if (!node.is_array()) return ErrorAt(node, "write this value as text in quotes, like \"1.5G\"");
  std::string list;
  for (const toml::node& item : *node.as_array()) {
    KC_ASSIGN_OR_RETURN(const std::string text, TextOf(item));
    list += (list.empty() ? "" : ",") + text;
  }
  return list;
}

template <typename Parse>
auto Read(const toml::node& node, Parse parse) -> decltype(parse(std::string())) {
  KC_ASSIGN_OR_RETURN(const std::string text, TextOf(node));
  auto value = parse(text);
  if (!value.ok()) return ErrorAt(node, Message(value.status()));
  return value;
}

absl::Status AddPrincipal(const cache::Policy& policy, const std::string& name,
                          cache::Principals& principals) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(name, absl::MaxSplits(':', 1));
  const auto& [type, rest] = parts;
  uid_t uid = 0;
  if (name == "*") {
    principals.everyone = true;
  } else if (const group* found = type == "group" ? getgrnam(rest.c_str()) : nullptr) {
    principals.groups.insert(found->gr_gid);
  } else if (type == "uid" && absl::SimpleAtoi(rest, &uid)) {
    KC_ASSIGN_OR_RETURN(const std::string user, net::UserName(uid));
    principals.names.insert(user);
  } else if ((type == "token" && policy.token_digests.contains(rest)) || type == "cert" ||
             name == net::kAnonymous || getpwnam(name.c_str()) != nullptr) {
    principals.names.insert(name);
  } else {
    return absl::InvalidArgumentError(fmt::format(
        "{} does not exist: write a user's name, uid:N, group:NAME, token:NAME, cert:NAME or *",
        Quote(name)));
  }
  return absl::OkStatus();
}

absl::StatusOr<cache::Principals> ReadPrincipals(const cache::Policy& policy,
                                                 const toml::node& node) {
  return Read(node, [&](const std::string& list) -> absl::StatusOr<cache::Principals> {
    cache::Principals principals;
    for (const absl::string_view name : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
      KC_RETURN_IF_ERROR(
          AddPrincipal(policy, std::string(absl::StripAsciiWhitespace(name)), principals));
    }
    return principals;
  });
}

absl::Status CheckName(const toml::node& node, std::string_view name) {
  auto allowed = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-", c); };
  if (!name.empty() && name.size() <= 64 && absl::ascii_isalnum(name.front()) &&
      std::ranges::all_of(name, allowed)) {
    return absl::OkStatus();
  }
  return ErrorAt(node, fmt::format("the name {} must be 1 to 64 letters, digits and ._-, and start "
                                   "with a letter or digit",
                                   Quote(name)));
}

// Returns the digest of a secret that is not in use yet.
absl::StatusOr<std::string> ReadDigest(const cache::Policy& policy, const toml::node& node) {
  KC_ASSIGN_OR_RETURN(const std::string secret, Read(node, ReadSecretFile));
  if (policy.CallerWithToken(secret) || policy.CallerWithRedisPassword(secret)) {
    return ErrorAt(node, "every token and Redis password needs a secret of its own");
  }
  return Sha256(secret);
}

absl::Status ReadToken(const std::string& name, const toml::node& node, Config& config) {
  KC_RETURN_IF_ERROR(CheckName(node, name));
  // Whoever wrote the token itself here must not see it repeated in a log.
  if (!node.value_or(std::string()).starts_with('/')) {
    return ErrorAt(node, "write the absolute path of a file that holds the token");
  }
  KC_ASSIGN_OR_RETURN(std::string digest, ReadDigest(config.policy, node));
  config.policy.token_digests[name] = std::move(digest);
  return absl::OkStatus();
}

absl::Status ReadQuota(const std::string& name, const toml::node& node, Config& config) {
  KC_ASSIGN_OR_RETURN(config.budget.quotas[name], Read(node, ParseSize));
  return absl::OkStatus();
}

absl::Status ReadNamespace(const std::string& name, const toml::node& node, Config& config) {
  KC_RETURN_IF_ERROR(CheckName(node, name));
  if (getpwnam(name.c_str()) != nullptr) {
    return ErrorAt(node,
                   fmt::format("{} is a user's private namespace: choose another name", name));
  }
  KC_ASSIGN_OR_RETURN(const toml::table* table, TableAt(node, "namespaces." + name));
  KC_ASSIGN_OR_RETURN(const Keys keys, KeysOf(*table, "",
                                              {"readers", "writers", "read_first",
                                               "shared_between_nodes", "redis_password_file"}));
  cache::SharedNamespace shared;
  for (const auto& [key, value] : keys) {
    if (key == "readers" || key == "writers") {
      KC_ASSIGN_OR_RETURN((key == "readers" ? shared.readers : shared.writers),
                          ReadPrincipals(config.policy, *value));
    } else if (key == "redis_password_file") {
      KC_ASSIGN_OR_RETURN(shared.redis_password_digest, ReadDigest(config.policy, *value));
    } else {
      KC_ASSIGN_OR_RETURN((key == "read_first" ? shared.read_first : shared.remote),
                          Read(*value, ParseSwitch));
    }
  }
  if (!shared.redis_password_digest.empty() && !shared.writers.Contain(shared.readers)) {
    return ErrorAt(*keys.at("redis_password_file"),
                   "stock PyTorch copies its Redis password into the values that it stores, so "
                   "every reader of this namespace must be listed among its writers");
  }
  config.policy.namespaces[name] = std::move(shared);
  return absl::OkStatus();
}

// The tables whose keys are the admin's own names. Tokens come first, since the others name them.
constexpr std::pair<const char*, decltype(&ReadToken)> kNamedTables[] = {
    {"tokens", ReadToken}, {"namespaces", ReadNamespace}, {"quotas", ReadQuota}};

absl::StatusOr<RawSettings> ReadDocument(const toml::table& document, Config& config) {
  std::vector<std::string> known = {"admins", "tokens", "namespaces", "quotas",
                                    "limits", "s3",     "tls"};
  for (const Setting& setting : AllSettings()) known.push_back(setting.key);
  KC_ASSIGN_OR_RETURN(Keys keys, KeysOf(document, "", known));

  for (const auto& [section, read] : kNamedTables) {
    const auto found = keys.extract(section);
    if (!found) continue;
    KC_ASSIGN_OR_RETURN(const toml::table* table, TableAt(*found.mapped(), section));
    for (const auto& [name, node] : *table) {
      KC_RETURN_IF_ERROR(read(std::string(name.str()), node, config));
    }
  }
  if (const auto admins = keys.extract("admins")) {
    KC_ASSIGN_OR_RETURN(config.policy.admins, ReadPrincipals(config.policy, *admins.mapped()));
    if (config.policy.admins.everyone) return ErrorAt(*admins.mapped(), "admins cannot be *");
  }
  for (const std::string section : {"limits", "s3", "tls"}) {
    const auto found = keys.extract(section);
    if (!found) continue;
    KC_ASSIGN_OR_RETURN(const toml::table* table, TableAt(*found.mapped(), section));
    KC_ASSIGN_OR_RETURN(Keys inner, KeysOf(*table, section + ".", known));
    keys.merge(inner);
  }

  RawSettings settings;
  for (const auto& [key, node] : keys) {
    KC_ASSIGN_OR_RETURN(std::string text, TextOf(*node));
    settings[key] = {std::move(text), Origin(node->source())};
  }
  return settings;
}

}  // namespace

absl::StatusOr<RawSettings> ReadConfigFile(const std::string& path, Config& config) try {
  const absl::StatusOr<std::string> text = ReadSmallFile(path);
  if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
  return ReadDocument(toml::parse(*text, path), config);
} catch (const toml::parse_error& error) {
  return absl::InvalidArgumentError(fmt::format(
      "{}: {}; the file is TOML in UTF-8: one key = value on a line, with straight quotes around "
      "text, sizes and durations, as in max_size = \"50G\"",
      Origin(error.source()), error.description()));
}

}  // namespace kerncache::daemon
