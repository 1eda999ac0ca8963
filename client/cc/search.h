// The directories in which one compile looks for files.

#ifndef KERNCACHE_CLIENT_CC_SEARCH_H_
#define KERNCACHE_CLIENT_CC_SEARCH_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "client/cc/command_line.h"
#include "client/cc/files.h"
#include "client/cc/known_files.h"
#include "client/cc/stored.pb.h"

namespace kerncache::cc {

struct Found {
  std::string path;
  const Stat& stat;
  // The directory's position on the search path. 0 for an anchor.
  uint32_t place = 0;
};

// Remembers what it has seen, so it serves only while the files cannot be expected to change.
class Search {
 public:
  // The anchor for a path that counts as it is written.
  static constexpr uint32_t kAsWritten = 0;

  // Both must outlive it.
  Search(const Compile* compile, const Toolchain* toolchain);

  const Compile& compile() const { return compile_; }
  const Toolchain& toolchain() const { return toolchain_; }
  KnownFiles& known_files() { return known_files_; }

  // The directories off the search path where a search can begin: the current one, the source's,
  // and that of each absolute path given to -include.
  const Words& anchors() const { return anchors_; }

  const std::optional<Stat>& CachedStat(const std::string& path);

  // Whether it has seen that file, with the same ctime.
  bool HasSeen(const Stat& stat) const;

  // A path that could not be examined, as for lack of permission, or "". A compiler fails there.
  const std::string& unexamined() const { return unexamined_; }

  // Calls `visit` for all that has the lookup's name, in order, until it returns false.
  void ForEachMatch(const Record::Lookup& lookup, absl::FunctionRef<bool(Found)> visit);

  // Files with the same result are one file to `#pragma once`.
  std::string OnceIdentity(const Stat& stat, const std::string& digest) const;

 private:
  const std::vector<bool>& PlacesThatHave(const std::string& subdirectory);

  const Compile& compile_;
  const Toolchain& toolchain_;
  Words anchors_;
  absl::node_hash_map<std::string, std::optional<Stat>> stats_;
  absl::node_hash_map<std::string, std::vector<bool>> places_;
  std::string unexamined_;
  KnownFiles known_files_;
};

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_SEARCH_H_
