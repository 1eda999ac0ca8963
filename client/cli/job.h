// What can be told of a job from its command line.

#ifndef KERNCACHE_CLIENT_CLI_JOB_H_
#define KERNCACHE_CLIENT_CLI_JOB_H_

#include <string>
#include <vector>

namespace kerncache::cli {

// The name of its script or module, or else of its program. Fit to be a label. The Python package
// has the same rule, and tests/client/conformance holds both to it.
std::string ScriptName(const std::vector<std::string>& words);

// Warns if it will plainly run in a Python that lacks the kerncache package.
void WarnOfMissingPackage(const std::vector<std::string>& words);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_JOB_H_
