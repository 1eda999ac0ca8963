// Turning a path that a preprocessor has used into names within its directories.

#ifndef KERNCACHE_CLIENT_CC_ROOTS_H_
#define KERNCACHE_CLIENT_CC_ROOTS_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "client/cc/search.h"

namespace kerncache::cc {

// One way in which the compiler may have come to a path.
struct RootedName {
  bool is_anchor = false;
  // Among the anchors, or on the search path.
  uint32_t position = 0;
  std::string name;
};

class Roots {
 public:
  // `directives` has the text of all that the compile has read, and of its flags.
  Roots(const Search& search, std::string directives);

  // The path counts within the innermost directories that hold it. It also counts within an outer
  // one, if the directives spell the way from there. Else a virtualenv within a checkout could
  // never be elsewhere.
  std::vector<RootedName> NamesOf(std::string_view path);

  // Whether the path is in a directory of the search path.
  bool IsSearched(std::string_view path) const;

 private:
  struct Root {
    // Normalized, and with a final slash unless it is empty.
    std::string prefix;
    bool is_anchor;
    uint32_t position;
  };

  bool IsSpelled(std::string_view way);
  bool HasWord(std::string_view word) const;

  std::vector<Root> roots_;  // The longest first.
  const std::string directives_;
  std::map<std::string, bool, std::less<>> spelled_;
};

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_ROOTS_H_
