// What a compile leaves for its caller: the object, the depfile and the compiler's messages.

#ifndef KERNCACHE_CLIENT_CC_OUTPUTS_H_
#define KERNCACHE_CLIENT_CC_OUTPUTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "client/cc/record.h"

namespace kerncache::cc {

void Print(std::string_view standard_output, std::string_view standard_error);

// Tells apart the ways in which a compiler formats its messages for this process's standard error.
// Empty unless that is a terminal.
std::string MessageStyle();

absl::Status WriteDepfile(const Search& search, const Words& paths);

// The paths that the caller's depfile should have.
Words Listed(const DepfileRequest& request, const Record& record,
             const std::vector<Location>& locations);

// The same without a record, from all that the compiler has `listed`.
Words Listed(const Search& search, Words listed);

// Marks the files that the variant's messages name, so that a reader can put in its own paths.
void NoteQuotedPaths(const std::vector<Location>& locations, Variant& variant);

// Gives the caller all three if the variant's record holds, and otherwise says what has changed.
absl::Status Restore(Search& search, const Variant& variant);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_OUTPUTS_H_
