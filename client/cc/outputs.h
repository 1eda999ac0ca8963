// What a compile leaves for its caller: the object, the depfile and the compiler's messages.

#ifndef KERNCACHE_CLIENT_CC_OUTPUTS_H_
#define KERNCACHE_CLIENT_CC_OUTPUTS_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "client/cc/record.h"

namespace kerncache::cc {

void Print(std::string_view standard_output, std::string_view standard_error);

absl::Status WriteDepfile(const DepfileRequest& request, const Words& paths);

// The paths that the caller's depfile should have.
Words Listed(const DepfileRequest& request, const Record& record,
             const std::vector<Location>& locations);

// Marks the files that the variant's messages name, so that a reader can put in its own paths.
void NoteQuotedPaths(const std::vector<Location>& locations, Variant& variant);

// Gives the caller all three if the variant's record holds, and otherwise says what has changed.
absl::Status Restore(Search& search, const Variant& variant);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_OUTPUTS_H_
