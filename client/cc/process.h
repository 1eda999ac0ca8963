// The environment in which a compiler runs.

#ifndef KERNCACHE_CLIENT_CC_PROCESS_H_
#define KERNCACHE_CLIENT_CC_PROCESS_H_

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace kerncache::cc {

using Words = std::vector<std::string>;

// This process's variables, as "NAME=value", less those that begin with one of `left_out`.
Words Environment(std::initializer_list<std::string_view> left_out = {});

// For what may come from a variable. A plain digest of a short text could be inverted.
std::string DigestOfSecret(std::string_view text);

// Returns "" for one that is not set.
std::string DigestOfVariable(const std::string& name);

// The paths at which a shell would look for `name`, up to the one that it would run.
Words ProgramCandidates(const std::string& name, std::string_view search_path);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_PROCESS_H_
