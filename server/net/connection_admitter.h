// Admits new connections on Unix sockets: charges each to its user's share of the descriptors, and
// looks up the user's name.

#ifndef KERNCACHE_SERVER_NET_CONNECTION_ADMITTER_H_
#define KERNCACHE_SERVER_NET_CONNECTION_ADMITTER_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/descriptor.h"
#include "server/cache/limits/fair_shares.h"
#include "server/net/identity.h"

namespace kerncache::net {

// One user may have three quarters of the descriptors that the others leave.
inline constexpr cache::FairShares::Limit kDescriptorLimit = {3.0};

struct AcceptedConnection {
  cache::Charge descriptor_charge;
  Descriptor socket;
  LocalPeer peer;
};

// Thread-safe.
class ConnectionAdmitter {
 public:
  struct Service {
    // Is called on any thread, and must not wait for the peer.
    std::function<void(AcceptedConnection)> serve;
    int descriptors = 1;  // That each connection takes.
    std::string refusal;  // What to send to one that is turned away.
  };

  using LookUp = std::function<absl::StatusOr<std::string>(uid_t)>;

  // `descriptors` must outlive the admitter and the connections that it has admitted.
  explicit ConnectionAdmitter(cache::FairShares* descriptors, LookUp look_up = UserName);

  // Closes the connections that are waiting. No service is called afterwards.
  ~ConnectionAdmitter();

  // Never blocks: each user's name is looked up on a thread of its own, and then cached. The
  // service must outlive the admitter.
  void Admit(const Service* service, Descriptor socket);

 private:
  struct State;

  cache::FairShares& descriptors_;
  const std::shared_ptr<State> state_;
};

}  // namespace kerncache::net

#endif  // KERNCACHE_SERVER_NET_CONNECTION_ADMITTER_H_
