// The C++ client of a kerncache daemon. Keys, entries and filters are the messages of
// kerncache/v1/cache.proto, which also states their limits.

#ifndef KERNCACHE_CLIENT_H_
#define KERNCACHE_CLIENT_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kerncache/client_options.h"
#include "kerncache/lease.h"
#include "kerncache/v1/cache.pb.h"
#include "kerncache/v1/tuner.pb.h"

namespace kerncache {

class Connection;

// Is told, as a transfer goes on, how many of the value's bytes have been moved.
using ProgressCallback = std::function<void(uint64_t done, uint64_t total)>;

// Takes the next piece of a value: the bytes of its files, in order, cut anywhere.
using ByteSink = absl::FunctionRef<absl::Status(std::string_view bytes)>;

struct GetOptions {
  // Falls back to the shared entry if the key's rank has none.
  bool or_shared = false;
  // What went into the key, so that `kerncache why` can explain a miss.
  std::map<std::string, std::string> fields;
  // Reads this node's copy without counting a use, a hit or a miss, as a backup does.
  bool peek = false;
  // Lets GetPath replace a directory that is not empty, with all that is in it.
  bool replace_directory = false;
  ProgressCallback on_progress;
};

struct PutOptions {
  // How long the value took to make. Costly entries are evicted later.
  absl::Duration cost;
  absl::Duration lifetime = absl::InfiniteDuration();
  // A pinned entry is never evicted.
  bool pinned = false;
  // What went into the key. Readable by all who may read the entry.
  std::map<std::string, std::string> fields;
  ProgressCallback on_progress;
  // Added to the entry's labels, besides ClientOptions::label.
  std::vector<std::string> labels;
  // If not 0, each file is a variant, and the entry keeps its newest others, up to this many in
  // all.
  uint32_t max_variants = 0;
};

struct LeaseOptions {
  // How long to wait for another holder.
  absl::Duration max_wait = absl::Minutes(5);
  // Is called with a description of each holder that the caller waits for.
  std::function<void(std::string_view holder)> on_wait;
  // A thread does not wait for another of its process, unless both set this. They must then not
  // wait for anything else while they hold the lease.
  bool per_thread = false;
  // The checksum of a stored value that the caller cannot use, and that so counts as missing.
  uint64_t unusable_checksum = 0;
};

// Owns a connection, which it opens on first use and again after the daemon restarts.
//
// A lookup has three outcomes: a value (hit), std::nullopt (miss) or an error. A value that the
// daemon finds damaged is a miss. No call outlasts ClientOptions::timeout of silence. With a
// daemon that is too old for this library, every call is FAILED_PRECONDITION.
//
// Thread-safe. As with all of gRPC, the child of a fork() must not use it.
class Client {
 public:
  explicit Client(ClientOptions options);
  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;
  ~Client();

  // Fetches plain bytes into memory. A value that is a directory is FAILED_PRECONDITION.
  absl::StatusOr<std::optional<std::string>> Get(const v1::Key& key,
                                                 const GetOptions& options = {}) const;

  // Returns what Get would for each key, in order, with one round trip for 1,000 small values.
  absl::StatusOr<std::vector<absl::StatusOr<std::optional<std::string>>>> BatchGet(
      std::span<const v1::Key> keys, const GetOptions& options = {}) const;

  // Writes a file or a directory to `path`, creating its parents. It appears whole, by a rename, or
  // not at all. A file replaces a file; a directory that is not empty is ALREADY_EXISTS.
  absl::StatusOr<std::optional<v1::Entry>> GetPath(const v1::Key& key,
                                                   const std::filesystem::path& path,
                                                   const GetOptions& options = {}) const;

  // Passes the entry to `on_entry`, then its bytes to `on_bytes`. An error from either ends the
  // call. Unless the outcome is a hit, discard all that they were given.
  absl::StatusOr<std::optional<v1::Entry>> GetStream(
      const v1::Key& key, absl::FunctionRef<absl::Status(const v1::Entry&)> on_entry,
      ByteSink on_bytes, const GetOptions& options = {}) const;

  // Stores plain bytes. Like every put, it replaces the previous value whole or changes nothing.
  absl::StatusOr<v1::Entry> Put(const v1::Key& key, std::string_view bytes,
                                const PutOptions& options = {}) const;

  // Stores a file, as plain bytes, or a directory. Links to files are stored by content. Anything
  // else that is neither file nor directory is INVALID_ARGUMENT.
  absl::StatusOr<v1::Entry> PutPath(const v1::Key& key, const std::filesystem::path& path,
                                    const PutOptions& options = {}) const;

  // Stores `files`, whose bytes `produce` passes to its argument. If the daemon has restarted,
  // `produce` is called a second time and must start over.
  absl::StatusOr<v1::Entry> PutStream(const v1::Key& key, std::span<const v1::File> files,
                                      absl::FunctionRef<absl::Status(ByteSink)> produce,
                                      const PutOptions& options = {}) const;

  // Decides who makes a missing value. Blocks while another process is making it.
  absl::StatusOr<Lease> AcquireLease(const v1::Key& key, const LeaseOptions& options = {}) const;

  // Looks in the key's own namespace alone, and does not count as a use.
  absl::StatusOr<std::optional<v1::Entry>> Describe(const v1::Key& key) const;

  // Calls `visit` with each matching entry, without its files and fields, until one call fails.
  absl::Status List(const v1::Filter& filter,
                    absl::FunctionRef<absl::Status(const v1::Entry&)> visit) const;

  // Returns whether there was such an entry.
  absl::StatusOr<bool> Delete(const v1::Key& key) const;

  // The calls of kerncache/v1/tuner.proto. Tune returns the last event, which holds the result
  // unless the request says not to wait. See kerncache/launcher.h for running its plan.
  absl::StatusOr<v1::TuneEvent> Tune(
      const v1::TuneRequest& request,
      const std::function<void(const v1::Job&)>& on_progress = nullptr) const;
  absl::StatusOr<v1::ListJobsResponse> ListJobs() const;
  absl::Status CancelJob(uint64_t id) const;

 private:
  std::unique_ptr<Connection> connection_;
};

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_H_
