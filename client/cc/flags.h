// The compilers' flags that the wrapper knows. A flag is known only if it makes the compiler read
// no file but headers, and write none but the object and the depfile.

#ifndef KERNCACHE_CLIENT_CC_FLAGS_H_
#define KERNCACHE_CLIENT_CC_FLAGS_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace kerncache::cc {

enum class Role {
  kSetting,       // Counts as it is written.
  kDefinition,    // -D, -U
  kLocation,      // Names a directory or a compiler. What is found there counts, and not its path.
  kForced,        // -include
  kLanguage,      // -x
  kObject,        // -c
  kCubin,         // -cubin
  kOutput,        // -o
  kHostFlags,     // -Xcompiler
  kToolFlags,     // -Xptxas and its like
  kOptionsFile,   // --options-file
  kAllHeaders,    // -MD
  kUserHeaders,   // -MMD
  kDepfile,       // -MF
  kTarget,        // -MT
  kQuotedTarget,  // -MQ
  kPhonyTargets,  // -MP
};

struct Flag {
  Role role = Role::kSetting;
  std::string_view name;
  std::string_view value;
  // How many words it is written in: 1 or 2.
  size_t size = 1;
};

// Each reads the flag with which `words` begin, or returns nothing if that is not known.
std::optional<Flag> ReadHostFlag(std::span<const std::string> words);
std::optional<Flag> ReadNvccFlag(std::span<const std::string> words);

// Whether it asks nvcc for relocatable device code.
bool MakesRelocatable(const Flag& flag);

// For one of the words that nvcc passes to ptxas, cicc, cudafe++ or fatbinary.
bool IsKnownToolFlag(std::string_view word);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_FLAGS_H_
