// Reading a source or a header without preprocessing it.

#ifndef KERNCACHE_CLIENT_CC_DIRECTIVES_H_
#define KERNCACHE_CLIENT_CC_DIRECTIVES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace kerncache::cc {

// An #include that spells its header's name out.
struct Include {
  std::string name;
  bool is_quoted = false;
  bool is_next = false;
};

// Conditions are not evaluated, so this has the directives of all branches.
struct Directives {
  std::vector<Include> includes;
  // What follows each #define, and each other directive, one to a line.
  std::string definitions;
  std::string operands;
  // If not empty, something that makes the object depend on more than the content of headers, as
  // __DATE__ does.
  std::string_view uncacheable_use;
};

Directives ScanDirectives(std::string_view text);

// Without comments, and with continued lines joined.
std::string CodeOf(std::string_view text);

// Whether it is sure to have only #include <...>, namespaces and declarations of types' names, so
// that reading it a second time changes nothing.
bool IsRepeatable(std::string_view code);

// Each run of letters, digits and underscores.
std::vector<std::string_view> NamesIn(std::string_view text);

using Names = absl::flat_hash_set<std::string_view>;

bool Mentions(std::string_view code, const Names& names);

// Adds each macro that may expand to one of `names`, unless it is `exception`. `definitions` is as
// in Directives, and must outlive the result.
Names WithMacrosThatUse(Names names, std::string_view definitions, std::string_view exception = "");

// The letters, digits and underscores with which `text` begins.
std::string_view LeadingName(std::string_view text);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_DIRECTIVES_H_
