// Finding, without preprocessing it, which headers a file may ask for.

#ifndef KERNCACHE_CLIENT_CC_DIRECTIVES_H_
#define KERNCACHE_CLIENT_CC_DIRECTIVES_H_

#include <string>
#include <string_view>
#include <vector>

namespace kerncache::cc {

// The operand of an #include or a __has_include.
struct Operand {
  enum class Form { kAngled, kQuoted, kMacro };

  Form form;
  // Without its delimiters. For kMacro, the text that has yet to be expanded.
  std::string name;
  bool is_next = false;
  bool is_test = false;
};

// Conditions are not evaluated, so this has the directives of all branches.
struct Directives {
  std::vector<Operand> operands;
  // What follows each #define, one to a line.
  std::string definitions;
  bool has_pragma_once = false;
  // Whether it has anything but directives and comments.
  bool has_code = false;
  // If not empty, something that makes the object depend on more than its headers, as __DATE__
  // does.
  std::string_view uncacheable_use;
};

Directives ScanDirectives(std::string_view text);

Operand ParseOperand(std::string_view text);

// The letters, digits and underscores with which `text` begins.
std::string_view LeadingName(std::string_view text);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_DIRECTIVES_H_
