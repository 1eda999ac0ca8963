// Looking for a header as the preprocessor does.

#ifndef KERNCACHE_CLIENT_CC_SEARCH_H_
#define KERNCACHE_CLIENT_CC_SEARCH_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "client/cc/command_line.h"
#include "client/cc/files.h"
#include "client/cc/known_files.h"
#include "client/cc/stored.pb.h"

namespace kerncache::cc {

// A file, as found in one directory. That decides what its own directives find.
struct Visit {
  static constexpr int kOffPath = -1;

  std::string path;
  Stat stat;
  // The directory's position on the search path. kOffPath for one found beside its includer.
  int place = kOffPath;
  bool in_system_directory = false;
};

// Remembers what it has seen, so it serves only while the files cannot be expected to change.
class Search {
 public:
  // Both must outlive it.
  Search(const Compile* compile, const Toolchain* toolchain)
      : compile_(*compile), toolchain_(*toolchain) {}

  const Compile& compile() const { return compile_; }
  const Toolchain& toolchain() const { return toolchain_; }

  const std::optional<Stat>& CachedStat(const std::string& path);

  // Whether it has seen that file, with the same ctime.
  bool HasSeen(const Stat& stat) const;

  std::optional<Visit> Source();
  std::optional<Visit> Find(const Visit& from, Record::Step::Form form, const std::string& name);

  // The path of a precompiled header that the compiler may take in place of what Find finds.
  std::optional<std::string> FindPrecompiled(const Visit& from, Record::Step::Form form,
                                             const std::string& name);

  // Whether the directives of both find the same.
  bool IsSame(const Visit& a, const Visit& b);

  // Reads the file, unless its digest is known to be `likely`.
  absl::StatusOr<std::string> DigestOf(const Visit& visit, const std::string& likely = "");

  KnownFiles& known_files() { return known_files_; }

  // Files with the same result are one file to `#pragma once`.
  std::string OnceIdentity(const Visit& visit, const std::string& digest) const;

  // What a step's name is to people.
  std::string NameOf(Record::Step::Form form, const std::string& name) const;

 private:
  // Calls `probe(directory, name, place)` for each place to look, until it returns true.
  template <typename Probe>
  void Walk(const Visit& from, Record::Step::Form form, const std::string& name, Probe probe);

  const std::vector<bool>& PlacesThatHave(const std::string& subdirectory);

  const Compile& compile_;
  const Toolchain& toolchain_;
  absl::node_hash_map<std::string, std::optional<Stat>> stats_;
  absl::node_hash_map<std::string, std::vector<bool>> places_;
  KnownFiles known_files_;
  std::string buffer_;
};

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_SEARCH_H_
