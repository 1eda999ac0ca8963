#ifndef KERNCACHE_SERVER_DAEMON_DAEMON_H_
#define KERNCACHE_SERVER_DAEMON_DAEMON_H_

#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "common/descriptor.h"
#include "server/cache/cache.h"
#include "server/daemon/config.h"
#include "server/daemon/metrics.h"
#include "server/daemon/resources.h"
#include "server/remote/s3/bucket.h"
#include "server/resp/server.h"
#include "server/rpc/server.h"
#include "server/tuner/tuner.h"

namespace kerncache::daemon {

// All the parts, wired together and serving. Destroying it releases the waiters, lets the calls in
// flight finish, gives the queued uploads a few seconds, and closes the store. Not thread-safe.
class Daemon {
 public:
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(Config config);
  ~Daemon();

  // Takes over the limits, access rules and the bucket's credentials, and logs the changes that
  // need a restart.
  void Reload(const Config& config);

  // Call about once a second. It takes the cache's main locks, so a deadlock there trips systemd's
  // watchdog.
  void Tick();

  // Why a user's own daemon, or one with an idle timeout, should make way for a new one, or "".
  std::string ReasonToStop() const;

 private:
  explicit Daemon(Config config)
      : config_(std::move(config)),
        resources_(config_.memory_size),
        descriptors_(resources_.connection_files) {}

  absl::Status LockRuntimeDir();
  absl::Status AttachTier();
  absl::Status Serve();
  void MaintainUntilStopped();

  const Config config_;
  const Resources resources_;
  cache::FairShares descriptors_;
  uint64_t requests_ = 0;
  absl::Time last_busy_ = absl::Now();

  // In order of dependency: each member uses only those above it.
  Descriptor runtime_lock_;
  Descriptor inner_sockets_;  // The data directory's kInnerSocketDir, if it has one.
  std::unique_ptr<cache::Cache> cache_;
  remote::Bucket* bucket_ = nullptr;  // The cache's, if any.
  std::unique_ptr<MetricsServer> metrics_;
  std::unique_ptr<resp::Server> redis_;
  std::unique_ptr<tuner::Tuner> tuner_;
  std::unique_ptr<rpc::Server> grpc_;
  absl::Notification stopping_;
  std::jthread maintenance_;
};

// Runs store::Repair on the configured data directory.
absl::Status RepairDataDir(const Config& config);

}  // namespace kerncache::daemon

#endif  // KERNCACHE_SERVER_DAEMON_DAEMON_H_
