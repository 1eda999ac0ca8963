#ifndef KERNCACHE_SERVER_DAEMON_METRICS_H_
#define KERNCACHE_SERVER_DAEMON_METRICS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/cache/cache.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace kerncache::daemon {

// Serves /metrics until it is destroyed. Anyone who reaches the port may read them, so they name no
// namespace and no user.
class MetricsServer {
 public:
  // The cache must outlive the server.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const std::string& address,
                                                              cache::Cache* cache);
  ~MetricsServer();

 private:
  MetricsServer(const std::string& address, cache::Cache* cache);

  const std::shared_ptr<prometheus::Collectable> collector_;
  const std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace kerncache::daemon

#endif  // KERNCACHE_SERVER_DAEMON_METRICS_H_
