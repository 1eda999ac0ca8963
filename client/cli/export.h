#ifndef KERNCACHE_CLIENT_CLI_EXPORT_H_
#define KERNCACHE_CLIENT_CLI_EXPORT_H_

#include <filesystem>

#include "absl/status/status.h"
#include "kerncache/client_options.h"

namespace kerncache::cli {

// Imports an archive into the namespace that the caller writes, whoever made it. Prints nothing
// but progress.
absl::Status ImportAsOwn(const std::filesystem::path& path, const ClientOptions& options);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_EXPORT_H_
