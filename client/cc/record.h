// What an object depends on: made after a compile, and checked before a hit.
//
// A depfile says which files were read, but not why those and no others. So the maker also repeats
// each search that the files' directives ask for. A reader repeats them in turn, and thereby
// notices a header that hides another, but not one that has only moved.

#ifndef KERNCACHE_CLIENT_CC_RECORD_H_
#define KERNCACHE_CLIENT_CC_RECORD_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cc/search.h"
#include "client/cc/stored.pb.h"

namespace kerncache::cc {

class Scanner;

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

// `read` is the depfile of a compile that began at `started`. `before` is from before that, and
// `search` from after its end. An error gives the reason why the object cannot be shared.
absl::StatusOr<Dependencies> MakeRecord(Search& search, Scanner& scanner, const Words& read,
                                        const Search& before, absl::Time started);

// Returns the locations of all of the record's files, in their order. An error says what differs.
absl::StatusOr<std::vector<Location>> CheckRecord(Search& search, const Record& record);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_RECORD_H_
