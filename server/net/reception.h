// What a new connection on a Unix socket goes through before it is served: it is charged to its
// user's share of the descriptors, and its user is named.

#ifndef KERNCACHE_SERVER_NET_RECEPTION_H_
#define KERNCACHE_SERVER_NET_RECEPTION_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/descriptor.h"
#include "server/cache/shares.h"
#include "server/net/identity.h"

namespace kerncache::net {

// One user may have three quarters of the descriptors that the others leave.
inline constexpr cache::Shares::Limit kDescriptorLimit = {3.0};

struct Guest {
  cache::Charge seat;
  Descriptor socket;
  LocalPeer peer;
};

// Thread-safe.
class Reception {
 public:
  struct Service {
    // Is called on any thread, and must not wait for the peer.
    std::function<void(Guest)> serve;
    int descriptors = 1;  // That each connection takes.
    std::string refusal;  // What to send to one that is turned away.
  };

  using LookUp = std::function<absl::StatusOr<std::string>(uid_t)>;

  // `descriptors` must outlive the reception and its guests.
  explicit Reception(cache::Shares* descriptors, LookUp look_up = UserName);

  // Closes the connections that are waiting. No service is called afterwards.
  ~Reception();

  // Never waits for a name: each user's is looked up on a thread of its own, and then remembered.
  // The service must outlive the reception.
  void Receive(const Service* service, Descriptor socket);

 private:
  struct State;

  cache::Shares& descriptors_;
  const std::shared_ptr<State> state_;
};

}  // namespace kerncache::net

#endif  // KERNCACHE_SERVER_NET_RECEPTION_H_
