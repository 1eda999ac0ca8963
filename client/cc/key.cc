#include "client/cc/key.h"

#include <deque>

#include "absl/container/flat_hash_set.h"
#include "client/cc/directives.h"
#include "client/cpp/settings.h"
#include "common/status.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

// Raise it when older entries can no longer be proved right, or read.
constexpr char kRules[] = "2";
// Fields may take 64 KiB in all.
constexpr size_t kMaxFlagsShown = 32 << 10;
constexpr size_t kMaxOwnHeaders = 32;
constexpr size_t kMaxNameShown = 200;

// A length prefix makes the concatenation unambiguous.
void AddPart(std::string_view part, std::string& to) {
  to.append(std::to_string(part.size())).append(":").append(part);
}

// Inductor names a source for a digest of its text and of the paths in its command.
std::string_view StableName(std::string_view name) {
  constexpr size_t kDigestLength = 40;
  const std::string_view stem = LeadingName(name);
  const bool is_digest = stem.size() >= kDigestLength && stem.find('_') == stem.npos;
  return is_digest ? name.substr(std::min(stem.size() + 1, name.size())) : name;
}

// Generated code often compiles one source with many different headers of settings. As variants of
// one entry those compiles would wait for each other's leases, and evict each other. So the headers
// beside the source are part of the entry's name.
absl::Status AddOwnFiles(Search& search, std::map<std::string, std::string>& fields) {
  const std::string& source = search.compile().source;
  if (!search.CachedStat(source)) return absl::NotFoundError("its source does not exist");
  absl::flat_hash_set<FileId> seen = {IdOf(*search.CachedStat(source))};
  std::string text;
  for (std::deque<std::pair<std::string, std::string>> pending = {{"source", source}};
       !pending.empty(); pending.pop_front()) {
    const auto& [field, path] = pending.front();
    KC_RETURN_IF_ERROR(ReadFile(path, text));
    fields[field] += HexDigest(text);
    for (const auto& [name, is_quoted, is_next] : ScanDirectives(text).includes) {
      if (!is_quoted || name.starts_with('/') || seen.size() > kMaxOwnHeaders) continue;
      std::string header = Join(DirectoryOf(path), name);
      const std::optional<Stat>& stat = search.CachedStat(header);
      if (stat && !S_ISDIR(stat->st_mode) && seen.insert(IdOf(*stat)).second) {
        pending.emplace_back("header " + FitText(name, kMaxNameShown), std::move(header));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CompileKey> DescribeCompile(Search& search) {
  const Compile& compile = search.compile();
  CompileKey compile_key;
  KC_RETURN_IF_ERROR(AddOwnFiles(search, compile_key.fields));
  const std::string file =
      FitText(std::string(StableName(BaseName(compile.source))), kMaxNameShown);
  compile_key.fields["file"] = file;
  std::string name;
  for (const auto& [field, value] : compile_key.fields) AddPart(field + "=" + value, name);
  std::string flags;
  for (const std::string& flag : compile.settings) {
    AddPart(flag, name);
    flags += (flags.empty() ? "" : " ") + flag;
  }
  compile_key.fields["flags"] = FitText(flags, kMaxFlagsShown);

  const auto& identity = search.toolchain().identity();
  std::map<std::string, std::string> environment(identity.begin(), identity.end());
  environment["kerncache_rules"] = kRules;
  std::string config;
  for (const auto& [field, value] : environment) AddPart(field + "=" + value, config);
  compile_key.fields.merge(environment);

  compile_key.key.set_kind(kKind);
  compile_key.key.set_name(fmt::format("{}/{}", file, HexDigest(name)));
  compile_key.key.set_config_hash(HexDigest(config));
  return compile_key;
}

}  // namespace kerncache::cc
