// What an object depends on: made after a compile, and checked before a hit.
//
// The maker traces the compiler, and so knows each path that it has opened or looked for in vain.
// It records those as names within directories. A reader looks for the same names in its own
// directories, and thereby notices a header that hides another, but not one that has only moved.

#ifndef KERNCACHE_CLIENT_CC_RECORD_H_
#define KERNCACHE_CLIENT_CC_RECORD_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cc/search.h"
#include "client/cc/stored.pb.h"

namespace kerncache::cc {

class Scanner;
class Trace;

// Where this process has one of a record's files. What the maker found once, by two searches, a
// reader may find in two copies.
struct Location {
  int file;
  std::string path;
};

struct Dependencies {
  Record record;
  std::vector<Location> locations;
};

// A compile that has just succeeded.
struct Finished {
  const Trace& trace;
  // The files in its depfile, which is at `depfile`.
  const Words& listed;
  const std::string& depfile;
  std::string_view object;
  absl::Time started;
  // From before it started.
  const Search& before;
};

// `search` is from after the compile. An error gives the reason why the object cannot be shared.
absl::StatusOr<Dependencies> MakeRecord(Search& search, Scanner& scanner, const Finished& finished);

// Returns the locations of all of the record's files, in their order. An error says what differs.
absl::StatusOr<std::vector<Location>> CheckRecord(Search& search, const Record& record);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_RECORD_H_
