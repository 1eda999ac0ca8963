#include "client/cc/process.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "client/cc/files.h"
#include "common/status.h"

namespace kerncache::cc {

Words Environment(std::initializer_list<std::string_view> left_out) {
  Words variables;
  for (char** each = environ; *each != nullptr; ++each) {
    const auto begins = [&](auto start) { return std::string_view(*each).starts_with(start); };
    if (std::ranges::none_of(left_out, begins)) variables.emplace_back(*each);
  }
  return variables;
}

std::string DigestOfSecret(std::string_view text) { return HexDigest(Digest(text)).substr(0, 16); }

std::string DigestOfVariable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : DigestOfSecret(value);
}

Words ProgramCandidates(const std::string& name, std::string_view search_path) {
  if (name.find('/') != name.npos) return {name};
  Words candidates;
  for (const absl::string_view directory : absl::StrSplit(AbslView(search_path), ':')) {
    candidates.push_back(Join(directory.empty() ? "." : StdView(directory), name));
    const std::optional<Stat> found = StatOf(candidates.back());
    if (found && S_ISREG(found->st_mode) && access(candidates.back().c_str(), X_OK) == 0) break;
  }
  return candidates;
}

}  // namespace kerncache::cc
