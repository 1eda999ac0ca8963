#include "server/net/connection_admitter.h"

#include <sys/socket.h>

#include <map>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/log.h"
#include "common/status.h"
#include "common/time.h"

namespace kerncache::net {
namespace {

// An older name is still used, while it is looked up again.
constexpr absl::Duration kNameLifetime = absl::Seconds(10);

}  // namespace

// Shared with the lookup threads, so it outlives the admitter if a lookup hangs.
struct ConnectionAdmitter::State {
  struct User {
    std::string name;
    absl::Time next_lookup = absl::InfinitePast();
    std::vector<std::pair<const Service*, AcceptedConnection>> waiting;
  };

  void FindName(uid_t uid) {
    const absl::StatusOr<std::string> name = look_up(uid);
    if (!name.ok()) Log(LogLevel::kWarning, "{}", Message(name.status()));
    const absl::MutexLock lock(&mu);
    User& user = users[uid];
    user.name = name.value_or(user.name);
    user.next_lookup = SteadyNow() + (user.name.empty() ? absl::ZeroDuration() : kNameLifetime);
    for (auto& [service, accepted] : std::exchange(user.waiting, {})) {
      accepted.peer.caller.name = user.name;
      if (!user.name.empty()) service->serve(std::move(accepted));
    }
  }

  LookUp look_up;
  absl::Mutex mu;
  std::map<uid_t, User> users ABSL_GUARDED_BY(mu);
  absl::Time next_warning ABSL_GUARDED_BY(mu) = absl::InfinitePast();
};

ConnectionAdmitter::ConnectionAdmitter(cache::FairShares* descriptors, LookUp look_up)
    : descriptors_(*descriptors), state_(std::make_shared<State>()) {
  state_->look_up = std::move(look_up);
}

ConnectionAdmitter::~ConnectionAdmitter() {
  const absl::MutexLock lock(&state_->mu);
  state_->users.clear();
}

void ConnectionAdmitter::Admit(const Service* service, Descriptor socket) {
  absl::StatusOr<LocalPeer> peer = IdentifyPeer(socket);
  if (!peer.ok()) return Log(LogLevel::kWarning, "{}", Message(peer.status()));
  const uid_t uid = *peer->caller.uid;
  AcceptedConnection accepted{descriptors_.Open(std::to_string(uid)), std::move(socket),
                              *std::move(peer)};

  const absl::MutexLock lock(&state_->mu);
  if (!accepted.descriptor_charge.TryResize(service->descriptors, kDescriptorLimit)) {
    send(accepted.socket.get(), service->refusal.data(), service->refusal.size(), MSG_NOSIGNAL);
    if (SteadyNow() < state_->next_warning) return;
    state_->next_warning = SteadyNow() + absl::Seconds(10);
    return Log(LogLevel::kWarning,
               "refusing connections of user {}, who has a full share of the limit on open files",
               uid);
  }
  State::User& user = state_->users[uid];
  if (user.next_lookup <= SteadyNow()) {
    user.next_lookup = absl::InfiniteFuture();
    std::thread(&State::FindName, state_, uid).detach();
  }
  if (user.name.empty()) {
    user.waiting.emplace_back(service, std::move(accepted));
    return;
  }
  accepted.peer.caller.name = user.name;
  service->serve(std::move(accepted));
}

}  // namespace kerncache::net
