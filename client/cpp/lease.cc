#include "kerncache/lease.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <random>
#include <thread>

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
constexpr absl::Duration kLongestWait = absl::Hours(365 * 24);

// Containers can share both pid and host name, hence the random part.
std::string PartyName(bool per_thread) {
  static const uint32_t nonce = std::random_device()();
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string thread = per_thread ? fmt::format(" thread {}", syscall(SYS_gettid)) : "";
  return fmt::format("pid {}{} on {} ({:08x})", getpid(), thread, host.data(), nonce);
}

absl::StatusOr<Lease::State> AwaitVerdict(Rpc& rpc, const LeaseOptions& options,
                                          absl::Time give_up) {
  std::string holder;
  for (v1::LeaseEvent event; rpc.Read(event);) {
    if (event.state() == v1::LeaseEvent::GRANTED) return Lease::State::kGranted;
    if (event.state() == v1::LeaseEvent::READY) return Lease::State::kReady;
    if (event.state() != v1::LeaseEvent::WAITING || absl::Now() > give_up) {
      return Lease::State::kDeclined;
    }
    if (options.on_wait && event.detail() != holder) options.on_wait(holder = event.detail());
  }
  KC_RETURN_IF_ERROR(rpc.Finish());
  return absl::InternalError("the daemon ended the lease without an answer");
}

}  // namespace

// Keeps reading a granted lease's stream: gRPC answers the daemon's pings only while someone does.
class Lease::Holder {
 public:
  explicit Holder(std::shared_ptr<Rpc> rpc) : rpc_(std::move(rpc)) {
    rpc_->SetPatience(absl::InfiniteDuration());
    reader_ = std::thread([this] {
      v1::LeaseEvent event;
      while (rpc_->Read(event)) {
      }
    });
  }

  ~Holder() {
    rpc_->Cancel();
    reader_.join();
  }

 private:
  const std::shared_ptr<Rpc> rpc_;
  std::thread reader_;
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
  *request.mutable_max_wait() = ToProto(std::min(options.max_wait, kLongestWait));
  const absl::Time give_up = absl::Now() + options.max_wait + client.timeout;

  Lease lease(Lease::State::kDeclined, nullptr);
  const auto talk = [&](const std::shared_ptr<Rpc>& rpc) -> absl::Status {
    rpc->WriteLast(request);
    rpc->SetPatience(client.timeout + kLeasePause);
    KC_ASSIGN_OR_RETURN(lease.state_, AwaitVerdict(*rpc, options, give_up));
    if (lease.state_ == Lease::State::kGranted)
      lease.holder_ = std::make_unique<Lease::Holder>(rpc);
    return absl::OkStatus();
  };
  KC_RETURN_IF_ERROR(connection_->Invoke(*request.GetDescriptor(), talk));
  return lease;
}

}  // namespace kerncache
