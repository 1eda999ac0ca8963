// Telling a user's own files from those that a tool has generated or a package has installed. Only
// the paths of the former tie an object to its place.

#ifndef KERNCACHE_CLIENT_CC_OWNERSHIP_H_
#define KERNCACHE_CLIENT_CC_OWNERSHIP_H_

#include <string>

#include "client/cc/search.h"

namespace kerncache::cc {

class Ownership {
 public:
  explicit Ownership(Search& search);

  bool IsUsers(const std::string& path) const;

 private:
  // Files and directories, normalized.
  Words not_users_;
};

// nvcc makes some global symbols unique by the source's path, and by chance. Two compiles with the
// same result are taken never to go into one link.
std::string ModuleName(Search& search);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_OWNERSHIP_H_
