// The archive of `export` and `import`, version 1: a tar file compressed with zstd, whose members
// are, in this order,
//
//   kerncache-archive   "1\n"
//   N.json              a kerncache.v1.Entry in protobuf's JSON mapping  } for each entry,
//   N.data              the bytes of its files, one after the other      } with N from 1
//   SHA256SUMS          the digests of all members above, as sha256sum(1) prints them

#ifndef KERNCACHE_CLIENT_CLI_ARCHIVE_H_
#define KERNCACHE_CLIENT_CLI_ARCHIVE_H_

#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kerncache/client.h"

namespace kerncache::cli {

// The file appears with Finish(), readable by its owner alone, or never. Not thread-safe.
class ArchiveWriter {
 public:
  static absl::StatusOr<std::unique_ptr<ArchiveWriter>> Create(const std::filesystem::path& path);
  virtual ~ArchiveWriter() = default;

  // Follow it with exactly `entry.size()` bytes.
  virtual absl::Status AddEntry(const v1::Entry& entry) = 0;
  virtual absl::Status Append(std::string_view bytes) = 0;
  virtual absl::Status Finish() = 0;
};

// Passes an entry's bytes to its argument. Works once, and only during the visit.
using ByteSource = absl::FunctionRef<absl::Status(ByteSink)>;
using EntryVisitor = absl::FunctionRef<absl::Status(const v1::Entry& entry, ByteSource bytes)>;

// Reads the archive twice: for `check`, and then, only if all of it proved sound, for `use`. Damage
// is INVALID_ARGUMENT. If the file changes in between, `use` sees its ByteSource fail.
absl::Status ReadArchive(const std::filesystem::path& path, EntryVisitor check, EntryVisitor use);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_ARCHIVE_H_
