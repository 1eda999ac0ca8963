// Naming a compile's entry.

#ifndef KERNCACHE_CLIENT_CC_KEY_H_
#define KERNCACHE_CLIENT_CC_KEY_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "client/cc/search.h"
#include "kerncache/v1/cache.pb.h"

namespace kerncache::cc {

inline constexpr char kKind[] = "cc";

struct CompileKey {
  v1::Key key;
  // What the key is made of, to explain a miss.
  std::map<std::string, std::string> fields;
};

// An error gives the reason why the compile cannot be cached.
absl::StatusOr<CompileKey> DescribeCompile(Search& search);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_KEY_H_
