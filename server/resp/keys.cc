#include "server/resp/keys.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>

#include "fmt/core.h"

namespace kerncache::resp {
namespace {

// The first that fits counts.
constexpr std::pair<std::string_view, const char*> kKindsByPrefix[] = {
    {"pt2:fx-graph-", "fx_graph"}, {"pt2:autograd-", "aot_autograd"},
    {"pt2:dynamo-pgo", "pgo"},     {"pt2:", "autotune"},
    {"triton:", "triton"},         {"", "blob"},
};

bool IsPlain(char byte) { return byte >= ' ' && byte <= '~' && byte != '%'; }

}  // namespace

v1::Key ToKey(const std::string& space, uint32_t database, std::string_view redis_key) {
  v1::Key key;
  key.set_namespace_(space);
  key.set_config_hash(kConfigHash);
  if (database != 0) key.set_rank(database);
  key.set_kind(std::ranges::find_if(kKindsByPrefix, [&](const auto& kind) {
                 return redis_key.starts_with(kind.first);
               })->second);

  std::string& name = *key.mutable_name();
  const size_t plain = std::ranges::find_if_not(redis_key, IsPlain) - redis_key.begin();
  name = redis_key.substr(0, plain);
  for (const char byte : redis_key.substr(plain)) {
    if (IsPlain(byte)) {
      name += byte;
    } else {
      name += fmt::format("%{:02X}", static_cast<unsigned char>(byte));
    }
  }
  if (name.empty()) name += '%';
  return key;
}

std::string ToRedisKey(const v1::Key& key) {
  std::string redis_key;
  for (std::string_view rest = key.name(); !rest.empty(); rest.remove_prefix(1)) {
    if (rest.front() != '%') {
      redis_key += rest.front();
    } else if (unsigned char byte = 0; rest.size() >= 3) {
      std::from_chars(rest.data() + 1, rest.data() + 3, byte, 16);
      redis_key += static_cast<char>(byte);
      rest.remove_prefix(2);
    }
  }
  return redis_key;
}

bool MatchesGlob(std::string_view pattern, std::string_view redis_key) {
  // fnmatch stops at a NUL, so on both sides the byte 0xFF stands in for it.
  auto without_nul = [](std::string_view bytes) {
    std::string copy(bytes);
    std::ranges::replace(copy, '\0', '\xff');
    return copy;
  };
  return fnmatch(without_nul(pattern).c_str(), without_nul(redis_key).c_str(), 0) == 0;
}

}  // namespace kerncache::resp
