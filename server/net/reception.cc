#include "server/net/reception.h"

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

// Outlives the reception for as long as a lookup hangs.
struct Reception::State {
  struct User {
    std::string name;
    absl::Time next_lookup = absl::InfinitePast();
    std::vector<std::pair<const Service*, Guest>> waiting;
  };

  void FindName(uid_t uid) {
    const absl::StatusOr<std::string> name = look_up(uid);
    if (!name.ok()) Log(LogLevel::kWarning, "{}", Message(name.status()));
    const absl::MutexLock lock(&mu);
    User& user = users[uid];
    user.name = name.value_or(user.name);
    user.next_lookup = SteadyNow() + (user.name.empty() ? absl::ZeroDuration() : kNameLifetime);
    for (auto& [service, guest] : std::exchange(user.waiting, {})) {
      guest.peer.caller.name = user.name;
      if (!user.name.empty()) service->serve(std::move(guest));
    }
  }

  LookUp look_up;
  absl::Mutex mu;
  std::map<uid_t, User> users ABSL_GUARDED_BY(mu);
  absl::Time next_complaint ABSL_GUARDED_BY(mu) = absl::InfinitePast();
};

Reception::Reception(cache::Shares* descriptors, LookUp look_up)
    : descriptors_(*descriptors), state_(std::make_shared<State>()) {
  state_->look_up = std::move(look_up);
}

Reception::~Reception() {
  const absl::MutexLock lock(&state_->mu);
  state_->users.clear();
}

void Reception::Receive(const Service* service, Descriptor socket) {
  absl::StatusOr<LocalPeer> peer = IdentifyPeer(socket);
  if (!peer.ok()) return Log(LogLevel::kWarning, "{}", Message(peer.status()));
  const uid_t uid = *peer->caller.uid;
  Guest guest{descriptors_.Open(std::to_string(uid)), std::move(socket), *std::move(peer)};

  const absl::MutexLock lock(&state_->mu);
  if (!guest.seat.TryResize(service->descriptors, kDescriptorLimit)) {
    send(guest.socket.get(), service->refusal.data(), service->refusal.size(), MSG_NOSIGNAL);
    if (SteadyNow() < state_->next_complaint) return;
    state_->next_complaint = SteadyNow() + absl::Seconds(10);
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
    user.waiting.emplace_back(service, std::move(guest));
    return;
  }
  guest.peer.caller.name = user.name;
  service->serve(std::move(guest));
}

}  // namespace kerncache::net
