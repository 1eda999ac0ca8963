#include "client/cc/search.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "common/status.h"
#include "fmt/core.h"

namespace kerncache::cc {

template <typename Probe>
void Search::Walk(const Visit& from, Record::Step::Form form, const std::string& name,
                  Probe probe) {
  const std::string header = NameOf(form, name);
  if (header.starts_with('/')) {
    probe(".", header, Visit::kOffPath);
    return;
  }
  if (form == Record::Step::FORCED && probe(".", header, Visit::kOffPath)) return;
  if (form == Record::Step::QUOTED && probe(DirectoryOf(from.path), header, Visit::kOffPath))
    return;
  int place = 0;
  if (form == Record::Step::ANGLED) place = static_cast<int>(toolchain_.first_for_angled());
  if (form == Record::Step::NEXT) place = from.place + 1;
  while (place < toolchain_.directories_size() &&
         !probe(toolchain_.directories(place).path(), header, place)) {
    ++place;
  }
}

bool Search::HasSeen(const Stat& stat) const {
  return std::ranges::any_of(stats_, [&](const auto& entry) {
    const std::optional<Stat>& seen = entry.second;
    return seen && IdOf(*seen) == IdOf(stat) && seen->st_ctim.tv_sec == stat.st_ctim.tv_sec &&
           seen->st_ctim.tv_nsec == stat.st_ctim.tv_nsec;
  });
}

std::optional<Visit> Search::Source() {
  const std::optional<Stat>& stat = CachedStat(compile_.source);
  return stat ? std::optional(Visit{compile_.source, *stat}) : std::nullopt;
}

std::optional<Visit> Search::Find(const Visit& from, Record::Step::Form form,
                                  const std::string& name) {
  const size_t slash = name.find('/');
  const std::vector<bool>* candidates =
      slash == name.npos ? nullptr : &PlacesThatHave(name.substr(0, slash));
  std::optional<Visit> found;
  Walk(from, form, name, [&](const std::string& directory, const std::string& header, int place) {
    if (place != Visit::kOffPath && candidates != nullptr && !(*candidates)[place]) return false;
    std::string path = Join(directory, header);
    const std::optional<Stat>& stat = CachedStat(path);
    if (!stat || S_ISDIR(stat->st_mode)) return false;
    const bool is_system = place != Visit::kOffPath && toolchain_.directories(place).system();
    found = Visit{std::move(path), *stat, place, is_system};
    return true;
  });
  return found;
}

std::optional<std::string> Search::FindPrecompiled(const Visit& from, Record::Step::Form form,
                                                   const std::string& name) {
  std::optional<std::string> found;
  Walk(from, form, name, [&](const std::string& directory, const std::string& header, int) {
    const std::string path = Join(directory, header);
    for (const char* suffix : {".gch", ".pch"}) {
      if (CachedStat(path + suffix)) found = path + suffix;
    }
    return found || (CachedStat(path) && !S_ISDIR(CachedStat(path)->st_mode));
  });
  return found;
}

bool Search::IsSame(const Visit& a, const Visit& b) {
  if (a.place != b.place || IdOf(a.stat) != IdOf(b.stat)) return false;
  if (a.path == b.path) return true;
  const std::optional<Stat>& first = CachedStat(DirectoryOf(a.path));
  const std::optional<Stat>& second = CachedStat(DirectoryOf(b.path));
  return first && second && IdOf(*first) == IdOf(*second);
}

absl::StatusOr<std::string> Search::DigestOf(const Visit& visit, const std::string& likely) {
  if (known_files_.Has(visit.stat, likely)) return likely;
  KC_RETURN_IF_ERROR(ReadFile(visit.path, buffer_));
  std::string digest = Digest(buffer_);
  known_files_.Add(visit.path, visit.stat, digest);
  return digest;
}

std::string Search::OnceIdentity(const Visit& visit, const std::string& digest) const {
  if (toolchain_.is_clang()) return fmt::format("{} {}", visit.stat.st_dev, visit.stat.st_ino);
  // GCC compares only content and time. But packages have generated headers that are equal under
  // different names, whose times depend on the installation, and so cannot matter.
  return fmt::format("{}{} {}", digest, visit.stat.st_mtime, BaseName(visit.path));
}

std::string Search::NameOf(Record::Step::Form form, const std::string& name) const {
  size_t position = 0;
  const bool is_flag = form == Record::Step::FORCED && absl::SimpleAtoi(name, &position);
  return is_flag && position < compile_.forced.size() ? compile_.forced[position] : name;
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
  if (is_new) known->second = StatOf(path);
  return known->second;
}

}  // namespace kerncache::cc
