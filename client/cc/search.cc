#include "client/cc/search.h"

#include <algorithm>
#include <cerrno>

#include "fmt/core.h"

namespace kerncache::cc {

Search::Search(const Compile* compile, const Toolchain* toolchain)
    : compile_(*compile), toolchain_(*toolchain), anchors_{".", DirectoryOf(compile->source)} {
  for (const std::string& path : compile->forced) {
    if (path.starts_with('/')) anchors_.push_back(DirectoryOf(path));
  }
}

bool Search::HasSeen(const Stat& stat) const {
  return std::ranges::any_of(stats_, [&](const auto& entry) {
    const std::optional<Stat>& seen = entry.second;
    return seen && IdOf(*seen) == IdOf(stat) && seen->st_ctim.tv_sec == stat.st_ctim.tv_sec &&
           seen->st_ctim.tv_nsec == stat.st_ctim.tv_nsec;
  });
}

void Search::ForEachMatch(const Record::Lookup& lookup, absl::FunctionRef<bool(Found)> visit) {
  const std::string& name = lookup.name();
  const auto look = [&](const std::string& directory, uint32_t place) {
    std::string path = Join(directory, name);
    const std::optional<Stat>& stat = CachedStat(path);
    return !stat || visit({std::move(path), *stat, place});
  };
  if (lookup.has_anchor()) {
    if (lookup.anchor() < anchors_.size()) look(anchors_[lookup.anchor()], 0);
    return;
  }
  const size_t slash = name.find('/');
  const std::vector<bool>* candidates =
      slash == name.npos ? nullptr : &PlacesThatHave(name.substr(0, slash));
  for (int place = 0; place < toolchain_.directories_size(); ++place) {
    if (candidates != nullptr && !(*candidates)[place]) continue;
    if (!look(toolchain_.directories(place).path(), place)) return;
  }
}

std::string Search::OnceIdentity(const Stat& stat, const std::string& digest) const {
  return toolchain_.is_clang() ? fmt::format("{} {}", stat.st_dev, stat.st_ino)
                               : fmt::format("{}{}", digest, stat.st_mtime);
}

// One look for "ATen" rules a directory out for thousands of headers.
const std::vector<bool>& Search::PlacesThatHave(const std::string& subdirectory) {
  const auto [known, is_new] = places_.try_emplace(subdirectory);
  for (int place = 0; is_new && place < toolchain_.directories_size(); ++place) {
    known->second.push_back(
        CachedStat(Join(toolchain_.directories(place).path(), subdirectory)).has_value());
  }
  return known->second;
}

const std::optional<Stat>& Search::CachedStat(const std::string& path) {
  const auto [known, is_new] = stats_.try_emplace(path);
  if (is_new && !(known->second = StatOf(path)) && errno != ENOENT && errno != ENOTDIR) {
    unexamined_ = path;
  }
  return known->second;
}

}  // namespace kerncache::cc
