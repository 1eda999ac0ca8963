#include "server/net/listener.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "common/log.h"
#include "common/status.h"
#include "common/text.h"

namespace kerncache::net {
namespace {

// The kernel lowers this to its own limit. An old glibc, such as the wheel's, has a SOMAXCONN of
// 128.
constexpr int kBacklog = 4096;

void Enable(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof(on));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Unix(
    const std::vector<std::string>& directories, const std::string& name, Handler handler) {
  // The first comes last, so that whoever finds it listening can rely on the others.
  std::vector<std::unique_ptr<Listener>> others;
  for (size_t i = 1; i < directories.size(); ++i) {
    auto other = AtPath(directories[i] + "/" + name, handler);
    if (other.ok()) others.push_back(*std::move(other));
  }
  KC_ASSIGN_OR_RETURN(auto first, AtPath(directories.front() + "/" + name, std::move(handler)));
  first->others_ = std::move(others);
  return first;
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::AtPath(const std::string& path,
                                                           Handler handler) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) {
    return absl::InvalidArgumentError(fmt::format(
        "the socket path {} is longer than 107 bytes: choose a shorter --runtime-dir", path));
  }
  // Between bind() and chmod(), other users would get EACCES. So the socket is set up under a
  // temporary name, and then renamed.
  const std::string staged = std::filesystem::path(path).replace_extension("new");
  staged.copy(address.sun_path, sizeof(address.sun_path) - 1);
  Descriptor fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  unlink(staged.c_str());
  if (bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0 ||
      chmod(staged.c_str(), 0666) != 0 || listen(fd.get(), kBacklog) != 0 ||
      rename(staged.c_str(), path.c_str()) != 0) {
    return ErrnoError("cannot listen on " + path);
  }
  return std::unique_ptr<Listener>(new Listener(std::move(fd), path, std::move(handler)));
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Tcp(const std::string& address,
                                                        Handler handler) {
  KC_ASSIGN_OR_RETURN(const HostAndPort parts, SplitAddress(address));
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(parts.host.c_str(), parts.port.c_str(), &hints, &found)) {
    return absl::InvalidArgumentError(
        fmt::format("cannot listen on {}: {}", address, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  Descriptor fd(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // Accepted connections inherit these.
  Enable(fd, SOL_SOCKET, SO_REUSEADDR);
  Enable(fd, SOL_SOCKET, SO_KEEPALIVE);
  Enable(fd, IPPROTO_TCP, TCP_NODELAY);
  if (bind(fd.get(), found->ai_addr, found->ai_addrlen) != 0 || listen(fd.get(), kBacklog) != 0) {
    return ErrnoError("cannot listen on " + address);
  }
  return std::unique_ptr<Listener>(new Listener(std::move(fd), "", std::move(handler)));
}

Listener::Listener(Descriptor socket, std::string path, Handler handler)
    : socket_(std::move(socket)),
      path_(std::move(path)),
      handler_(std::move(handler)),
      thread_(&Listener::AcceptUntilShutDown, this) {}

Listener::~Listener() {
  if (!path_.empty()) unlink(path_.c_str());
  shutdown(socket_.get(), SHUT_RDWR);
  thread_.join();
}

void Listener::AcceptUntilShutDown() const {
  while (true) {
    Descriptor connection(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (connection.valid()) {
      handler_(std::move(connection));
    } else if (errno == EINVAL) {
      return;
    } else if (errno != ECONNABORTED && errno != EINTR) {
      Log(LogLevel::kWarning, "{}", Message(ErrnoError("cannot accept a connection")));
      absl::SleepFor(absl::Milliseconds(200));
    }
  }
}

absl::StatusOr<HostAndPort> SplitAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  int port = 0;
  if (colon == 0 || colon == std::string::npos ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 1 || port > 65535) {
    return absl::InvalidArgumentError(
        fmt::format("{} is not HOST:PORT, like 127.0.0.1:7433 or [::]:7433", Quote(address)));
  }
  const bool bracketed = address.front() == '[' && address[colon - 1] == ']';
  return HostAndPort{bracketed ? address.substr(1, colon - 2) : address.substr(0, colon),
                     std::to_string(port)};
}

}  // namespace kerncache::net
