// Objects as files in a directory on NFS, Lustre or the like.

#ifndef KERNCACHE_SERVER_REMOTE_DIRECTORY_DIRECTORY_STORE_H_
#define KERNCACHE_SERVER_REMOTE_DIRECTORY_DIRECTORY_STORE_H_

#include <array>
#include <atomic>
#include <map>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "server/remote/circuit_breaker.h"
#include "server/remote/directory/directory.h"
#include "server/remote/directory/space_budget.h"
#include "server/remote/directory/timed_calls.h"
#include "server/remote/object_store.h"
#include "server/remote/options.h"

namespace kerncache::remote {

// It starts whether or not the file system answers. One that hangs is out of use until the calls
// that hang have returned. One that is full or read-only is still read.
class DirectoryStore final : public ObjectStore {
 public:
  explicit DirectoryStore(Options options);
  ~DirectoryStore() override;

  std::string name() const override { return "file://" + options_.directory + "/"; }
  absl::StatusOr<std::string> Secret() override;
  absl::StatusOr<bool> Download(const std::string& object, Sink take) override;
  absl::Status Put(const std::string& object, uint64_t size, Source next) override;
  absl::Status Delete(const std::string& object) override;
  absl::Status List(const std::string& prefix, Visitor visit) override;
  absl::StatusOr<std::optional<Versioned>> ReadVersioned(const std::string& object) override;
  absl::StatusOr<std::optional<std::string>> WriteVersioned(const std::string& object,
                                                            const std::string& text,
                                                            const std::string& version) override;
  absl::Status EraseVersioned(const std::string& object, const std::string& version) override;
  absl::Status failure() const override;
  bool AwaitHealthy(absl::Duration timeout) override;
  void Cancel() override;

 private:
  // What the latest probe has found.
  struct Probed {
    Directory directory;
    std::string secret;
    absl::Status write_failure;
    absl::Duration clock_offset;  // The file system's time, less the steady clock's.
    absl::Time time;              // By the steady clock.

    absl::Time now() const;
  };

  struct Sighting {
    std::string version;
    absl::Time since;  // By the steady clock.
  };

  absl::Status Probe();
  // Probes on the caller's thread, unless a probe has ended since `time`.
  void ProbeUnlessDoneSince(absl::Time time);
  absl::StatusOr<Probed> Readable();
  absl::StatusOr<Probed> Writable();
  absl::Status WriteFailure() const ABSL_SHARED_LOCKS_REQUIRED(mu_);

  // As TimedCalls::Run, and lets the circuit breaker know of failures.
  template <typename Work>
  auto Call(Work work);

  absl::Status WriteInParts(const Directory& directory, const std::string& temporary,
                            const std::string& object, Source next);

  // For how long this process has seen that version of an object.
  absl::Duration TimeSeen(const std::string& object, const std::string& version);

  void NoteWritten(const Directory& directory, uint64_t size);
  // Waits for a sweep while the directory is over its budget.
  absl::Status AwaitRoom();
  void SweepWhenCalledFor();

  const Options options_;
  const SpaceBudget budget_;
  TimedCalls calls_;
  CircuitBreaker breaker_;
  // By the hash of a name: whether it may have been found absent, which this node may have cached.
  std::array<std::atomic<bool>, 1 << 16> was_absent_{};

  absl::Mutex probing_mu_ ABSL_ACQUIRED_BEFORE(mu_);
  mutable absl::Mutex mu_;
  std::optional<Probed> probed_ ABSL_GUARDED_BY(mu_);
  std::map<std::string, Sighting> sightings_ ABSL_GUARDED_BY(mu_);
  uint64_t written_ ABSL_GUARDED_BY(mu_) = 0;  // By this process, as the budget counts it.
  uint64_t noted_ ABSL_GUARDED_BY(mu_) = 0;    // What its notes add up to.
  uint64_t estimate_ ABSL_GUARDED_BY(mu_) = 0;
  absl::Status sweep_failure_ ABSL_GUARDED_BY(mu_);  // Of the latest sweep.
  bool closing_ ABSL_GUARDED_BY(mu_) = false;
  std::thread sweeper_;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_DIRECTORY_DIRECTORY_STORE_H_
