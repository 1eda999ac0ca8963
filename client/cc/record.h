// What an object depends on: made after a compile, and checked before a hit.
//
// A depfile says which files were read, but not why those and no others. So the maker also repeats
// each search that the files' directives ask for. A reader repeats them in turn, and thereby
// notices a header that hides another, but not one that has only moved.

#ifndef KERNCACHE_CLIENT_CC_RECORD_H_
#define KERNCACHE_CLIENT_CC_RECORD_H_

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cc/search.h"
#include "client/cc/stored.pb.h"

namespace kerncache::cc {

// A record, and this process's path for each of its files.
struct Dependencies {
  Record record;
  Words paths;
};

// `read` is the depfile of a compile that began at `started`, and `search` must be younger than
// that compile. An error gives the reason why the object cannot be shared.
absl::StatusOr<Dependencies> MakeRecord(Search& search, const Words& read, absl::Time started);

// Returns this process's path for each of the record's files. An error says what differs.
absl::StatusOr<Words> CheckRecord(Search& search, const Record& record);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_RECORD_H_
