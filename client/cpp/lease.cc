#include "kerncache/lease.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <random>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "client/cpp/connection.h"
#include "client/cpp/requests.h"
#include "common/time.h"
#include "fmt/core.h"
#include "kerncache/client.h"

namespace kerncache {
namespace {

// The daemon repeats a lease's state every second.
constexpr absl::Duration kLeasePause = absl::Seconds(2);
constexpr absl::Duration kRetryPause = absl::Milliseconds(200);
constexpr absl::Duration kLongestWait = absl::Hours(365 * 24);

// Containers can share both pid and host name, hence the random part.
std::string PartyName(bool per_thread) {
  static const uint32_t nonce = std::random_device()();
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string thread = per_thread ? fmt::format(" thread {}", syscall(SYS_gettid)) : "";
  return fmt::format("pid {}{} on {} ({:08x})", getpid(), thread, host.data(), nonce);
}

// Whether the status is one that calls get while the daemon stops, is down or has just started.
bool IsDaemonRestarting(const absl::Status& status) {
  return absl::IsCancelled(status) || absl::IsUnknown(status) || absl::IsUnavailable(status) ||
         absl::IsUnauthenticated(status);
}

absl::StatusOr<Lease::State> AwaitDecision(Rpc& rpc, absl::Time give_up,
                                           absl::FunctionRef<void(const std::string&)> on_wait) {
  for (v1::LeaseEvent event; rpc.Read(event);) {
    if (event.state() == v1::LeaseEvent::GRANTED) return Lease::State::kGranted;
    if (event.state() == v1::LeaseEvent::READY) return Lease::State::kReady;
    if (event.state() != v1::LeaseEvent::WAITING || SteadyNow() > give_up) {
      return Lease::State::kDeclined;
    }
    on_wait(event.detail());
  }
  KC_RETURN_IF_ERROR(rpc.Finish());
  return absl::InternalError("the daemon ended the lease without an answer");
}

}  // namespace

// Keeps reading a granted lease's stream: gRPC answers the daemon's pings only while someone does.
// Whenever the stream breaks, it takes the lease again.
class Lease::Holder {
 public:
  Holder(const ClientOptions& options, v1::LeaseRequest request, std::shared_ptr<Rpc> rpc)
      : connection_(options),
        request_(std::move(request)),
        rpc_(rpc),
        reader_([this, rpc] { Keep(*rpc); }) {}

  ~Holder() {
    const absl::MutexLock lock(&mutex_);
    released_.Notify();
    rpc_->Cancel();
  }

 private:
  void Keep(Rpc& first) {
    const absl::Time since = SteadyNow();
    const auto take_again = [&](const std::shared_ptr<Rpc>& rpc) {
      {
        const absl::MutexLock lock(&mutex_);
        if (released_.HasBeenNotified()) return absl::OkStatus();
        rpc_ = rpc;
      }
      *request_.mutable_held_for() = ToProto(SteadyNow() - since);
      rpc->WriteLast(request_);
      return ReadToEnd(*rpc);
    };
    absl::Status status = ReadToEnd(first);
    while ((IsDaemonRestarting(status) || absl::IsDeadlineExceeded(status)) &&
           !released_.WaitForNotificationWithTimeout(kRetryPause)) {
      status = connection_.Invoke(*request_.GetDescriptor(), take_again);
    }
  }

  static absl::Status ReadToEnd(Rpc& rpc) {
    rpc.SetTimeout(absl::InfiniteDuration());
    for (v1::LeaseEvent event; rpc.Read(event);) continue;
    return rpc.Finish();
  }

  Connection connection_;  // Of its own, since a lease may outlive its client. Opened when needed.
  v1::LeaseRequest request_;
  absl::Mutex mutex_;
  absl::Notification released_;
  std::shared_ptr<Rpc> rpc_ ABSL_GUARDED_BY(mutex_);
  std::jthread reader_;
};

Lease::Lease(State state, std::unique_ptr<Holder> holder)
    : state_(state), holder_(std::move(holder)) {}
Lease::Lease(Lease&&) noexcept = default;
Lease& Lease::operator=(Lease&&) noexcept = default;
Lease::~Lease() = default;

void Lease::Release() { holder_.reset(); }

absl::StatusOr<Lease> Client::AcquireLease(const v1::Key& key, const LeaseOptions& options) const {
  const ClientOptions& client = connection_->options();
  v1::LeaseRequest request;
  KC_ASSIGN_OR_RETURN(*request.mutable_lookup(), MakeGetRequest(key, {}, *connection_));
  request.set_process(PartyName(options.per_thread));
  request.set_unusable_checksum(options.unusable_checksum);
  request.set_resumable(true);
  *request.mutable_max_wait() = ToProto(std::min(options.max_wait, kLongestWait));
  const absl::Time deadline = SteadyNow() + std::min(options.max_wait, kLongestWait);

  std::string holder;
  std::optional<absl::Time> last_told_to_wait;
  const auto on_wait = [&](const std::string& detail) {
    last_told_to_wait = SteadyNow();
    if (options.on_wait && detail != holder) options.on_wait(holder = detail);
  };
  Lease lease(Lease::State::kDeclined, nullptr);
  const auto use_call = [&](const std::shared_ptr<Rpc>& rpc) -> absl::Status {
    rpc->WriteLast(request);
    rpc->SetTimeout(client.timeout + kLeasePause);
    KC_ASSIGN_OR_RETURN(lease.state_, AwaitDecision(*rpc, deadline + client.timeout, on_wait));
    if (lease.state_ == Lease::State::kGranted) {
      lease.holder_ = std::make_unique<Lease::Holder>(client, request, rpc);
    }
    return absl::OkStatus();
  };
  while (true) {
    const absl::Status status = connection_->Invoke(*request.GetDescriptor(), use_call);
    if (status.ok()) return lease;
    // A waiter gives a daemon that has gone twice the timeout to come back.
    if (!IsDaemonRestarting(status) || !last_told_to_wait ||
        SteadyNow() > std::min(deadline, *last_told_to_wait + 2 * client.timeout)) {
      return status;
    }
    absl::SleepFor(kRetryPause);
    request.set_was_waiting(true);
    *request.mutable_max_wait() = ToProto(std::max(deadline - SteadyNow(), absl::ZeroDuration()));
  }
}

}  // namespace kerncache
