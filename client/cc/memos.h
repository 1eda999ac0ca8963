// Small files in which one compile caches facts for its user's later compiles on this node. Any of
// them may be lost at any time.

#ifndef KERNCACHE_CLIENT_CC_MEMOS_H_
#define KERNCACHE_CLIENT_CC_MEMOS_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "kerncache/client_options.h"

namespace kerncache::cc {

// Returns nothing unless the directory is the user's own: a forged memo could cause a wrong hit.
std::optional<std::string> MemoPath(std::string_view name);

std::optional<std::string> ReadMemo(std::string_view name);
void WriteMemo(std::string_view name, std::string_view content);
void RemoveMemo(std::string_view name);
// Creates an empty memo. Of all processes that try, only the first gets true.
bool CreateMemo(std::string_view name);

// A build has many compiles. Only the first gives a frozen daemon the whole of its timeout, and
// then writes the endpoint into this memo.
inline constexpr absl::Duration kTimeoutWhenFrozen = absl::Milliseconds(250);
std::string FrozenMemo(const ClientOptions& options);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_MEMOS_H_
