#include "client/cc/roots.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "common/status.h"

namespace kerncache::cc {

Roots::Roots(const Search& search, std::string directives) : directives_(std::move(directives)) {
  const auto add = [&](const std::string& directory, bool is_anchor, uint32_t position) {
    std::string prefix = Normalize(directory);
    if (!prefix.empty() && !prefix.ends_with('/')) prefix += '/';
    roots_.push_back({std::move(prefix), is_anchor, position});
  };
  for (uint32_t i = 0; i < search.anchors().size(); ++i) add(search.anchors()[i], true, i);
  uint32_t place = 0;
  for (const Toolchain::Directory& directory : search.toolchain().directories()) {
    add(directory.path(), false, place);
    // GCC opens a header by its real path if that is shorter, and it or its includer is the
    // system's.
    add(RealPath(directory.path()), false, place);
    ++place;
  }
  std::ranges::stable_sort(roots_, std::greater(), [](const Root& r) { return r.prefix.size(); });
}

std::vector<RootedName> Roots::NamesOf(std::string_view path) {
  std::vector<RootedName> names;
  std::string_view innermost;
  for (const auto& [prefix, is_anchor, position] : roots_) {
    const bool takes_any = is_anchor && position == Search::kAsWritten;
    if (!path.starts_with(prefix) || (prefix.empty() && path.starts_with('/') && !takes_any)) {
      continue;
    }
    if (names.empty()) innermost = prefix;
    if (IsSpelled(innermost.substr(prefix.size()))) {
      names.push_back({is_anchor, position, std::string(path.substr(prefix.size()))});
    }
  }
  return names;
}

bool Roots::IsSearched(std::string_view path) const {
  return std::ranges::any_of(
      roots_, [&](const Root& root) { return !root.is_anchor && IsWithin(path, root.prefix); });
}

// Macros can join the parts of a name. For an absolute one, words such as "tmp" say too little.
bool Roots::IsSpelled(std::string_view way) {
  if (const auto known = spelled_.find(way); known != spelled_.end()) return known->second;
  Words words = absl::StrSplit(AbslView(way), '/', absl::SkipEmpty());
  if (way.starts_with('/') && !words.empty()) {
    words = {"/" + words[0] + (words.size() > 1 ? "/" + words[1] : "")};
  }
  return spelled_[std::string(way)] =
             std::ranges::all_of(words, [&](const std::string& word) { return HasWord(word); });
}

bool Roots::HasWord(std::string_view word) const {
  const auto is_within_word = [&](size_t i) {
    return i < directives_.size() && (absl::ascii_isalnum(directives_[i]) || directives_[i] == '_');
  };
  for (size_t i = 0; (i = directives_.find(word, i)) != directives_.npos; ++i) {
    if (!is_within_word(i - 1) && !is_within_word(i + word.size())) return true;
  }
  return false;
}

}  // namespace kerncache::cc
