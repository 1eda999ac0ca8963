#include "client/cpp/endpoint.h"

#include <pwd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "client/cpp/settings.h"
#include "common/paths.h"
#include "common/status.h"
#include "common/text.h"
#include "common/units.h"
#include "fmt/core.h"

namespace kerncache {
namespace {

namespace fs = std::filesystem;

constexpr char kServiceUser[] = "kerncache";
constexpr std::string_view kScheme = "unix:";
constexpr size_t kMaxTokenSize = 1024;

absl::Status SocketError(const fs::path& path, absl::Duration timeout) {
  const int error = errno;
  const std::string name = Printable(path.native());
  if (error == EAGAIN) {
    return absl::DeadlineExceededError(fmt::format("the daemon at {} did not answer in {}", name,
                                                   kerncache::FormatDuration(timeout)));
  }
  return {error == EACCES ? absl::StatusCode::kPermissionDenied : absl::StatusCode::kUnavailable,
          fmt::format("cannot reach a daemon at {}: {}", name, std::strerror(error))};
}

// Returns a socket on which neither connecting nor reading blocks for longer than `timeout`.
absl::StatusOr<Descriptor> Connect(const fs::path& path, absl::Duration timeout) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.native().size() >= sizeof(address.sun_path)) {
    return absl::InvalidArgumentError(
        fmt::format("the socket path {} is longer than the system's limit of {} bytes",
                    Quote(path.native()), sizeof(address.sun_path) - 1));
  }
  std::ranges::copy(path.native(), address.sun_path);

  Descriptor fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit = absl::ToTimeval(std::max(timeout, absl::Milliseconds(1)));
  if (!fd.valid() || setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) != 0 ||
      setsockopt(fd.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) != 0 ||
      TEMP_FAILURE_RETRY(
          connect(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address))) != 0) {
    return SocketError(path, timeout);
  }
  return fd;
}

absl::StatusOr<ucred> PeerOf(const Descriptor& fd) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(fd.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return ErrnoError("cannot tell which user runs the daemon");
  }
  return peer;
}

// Returns the id as text for a user without a name, as is common in containers.
std::string UserName(uid_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer;
  getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  return found == nullptr ? std::to_string(uid) : found->pw_name;
}

// `word` is an id, or any of the user's names.
bool NamesUser(const std::string& word, uid_t uid) {
  if (uid_t number = 0; absl::SimpleAtoi(word, &number)) return number == uid;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer;
  getpwnam_r(word.c_str(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr && found->pw_uid == uid;
}

absl::Status CheckTrusted(uid_t uid, const fs::path& socket, const ClientOptions& options) {
  if (uid == 0 || uid == geteuid()) return absl::OkStatus();
  const auto names_user = [uid](const std::string& word) { return NamesUser(word, uid); };
  if (names_user(kServiceUser) || std::ranges::any_of(options.trusted_users, names_user)) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      fmt::format("the daemon at {0} is run by the untrusted user {1}, who could make this process "
                  "run any code; to allow that, set KERNCACHE_TRUSTED_USERS={1}",
                  Printable(socket.native()), Printable(UserName(uid))));
}

// The daemon's user must be trusted, be the one who listens on `connection`, and own `socket`.
absl::Status CheckOwners(uid_t daemon, const Descriptor& connection, const fs::path& socket,
                         const ClientOptions& options) {
  KC_RETURN_IF_ERROR(CheckTrusted(daemon, socket, options));
  KC_ASSIGN_OR_RETURN(const ucred listener, PeerOf(connection));
  struct stat info {};
  if (stat(socket.c_str(), &info) != 0) return SocketError(socket, options.timeout);
  if (listener.uid == daemon && info.st_uid == daemon) return absl::OkStatus();
  return absl::PermissionDeniedError(fmt::format(
      "{} belongs to the user {}, but the daemon runs as {}", Printable(socket.native()),
      Printable(UserName(listener.uid != daemon ? listener.uid : info.st_uid)),
      Printable(UserName(daemon))));
}

absl::StatusOr<std::string> ReadToken(const Descriptor& fd, const fs::path& path,
                                      absl::Duration timeout) {
  std::string line;
  while (line.size() <= kMaxTokenSize) {
    std::array<char, 256> buffer;
    const ssize_t size = TEMP_FAILURE_RETRY(read(fd.get(), buffer.data(), buffer.size()));
    if (size < 0) return SocketError(path, timeout);
    if (size == 0) break;
    line.append(buffer.data(), size);
    if (const size_t end = line.find('\n'); end != std::string::npos) return line.substr(0, end);
  }
  return absl::UnavailableError(fmt::format("{} gave no token", Printable(path.native())));
}

Endpoint LocalEndpoint(const fs::path& socket) { return {"unix:" + socket.native(), socket}; }

Endpoint DefaultEndpoint() {
  const fs::path service = fs::path(kServiceRuntimeDir) / kGrpcSocket;
  const fs::path own = fs::path(UserRuntimeDir()) / kGrpcSocket;
  // A job stays with the daemon that `kerncache run` found, even if the service starts later.
  if (const auto found = OwnEndpointOfRun(); found && Listens(found->socket)) return *found;
  // The service could not write to a user's directory.
  if (!Variable(kShareVariable).empty()) return LocalEndpoint(own);
  for (const fs::path& socket : {service, own}) {
    if (Listens(socket)) return LocalEndpoint(socket);
  }
  // A service that is restarting keeps its directory.
  std::error_code ignored;
  return LocalEndpoint(fs::exists(kServiceRuntimeDir, ignored) ? service : own);
}

// gRPC's own way to name a resolver, "dns:///" or "dns://SERVER/", may come before the host.
bool IsHost(absl::string_view host) {
  if (!std::ranges::all_of(host, absl::ascii_isgraph)) return false;
  if (absl::ConsumePrefix(&host, "dns://")) {
    if (!absl::StrContains(host, '/')) return false;
    host.remove_prefix(host.find('/') + 1);
  } else {
    absl::ConsumePrefix(&host, "dns:/");
  }
  return !host.empty() && !absl::StrContains(host, '/');
}

std::optional<Endpoint> TcpEndpoint(const std::string& text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos) return std::nullopt;
  const std::string host = text.substr(0, colon);
  int port = 0;
  if (!IsHost(host) || !absl::SimpleAtoi(text.substr(colon + 1), &port)) return std::nullopt;
  if (port <= 0 || port > UINT16_MAX) return std::nullopt;
  return Endpoint{.name = fmt::format("{}:{}", host, port)};
}

}  // namespace

absl::StatusOr<Endpoint> FindEndpoint(const ClientOptions& options) {
  const std::string& text = options.endpoint;
  if (text.empty()) return DefaultEndpoint();
  if (text.starts_with(kScheme)) {
    std::error_code error;
    const fs::path socket = fs::absolute(text.substr(kScheme.size()), error);
    if (!error) return LocalEndpoint(socket);
  } else if (std::optional<Endpoint> endpoint = TcpEndpoint(text)) {
    return *std::move(endpoint);
  }
  return absl::InvalidArgumentError(
      fmt::format("{} is not an endpoint: write unix:DIR/grpc.sock or HOST:PORT", Quote(text)));
}

std::optional<Endpoint> OwnEndpointOfRun() {
  if (Variable(kAutostartVariable) != "1") return std::nullopt;
  for (const fs::path runtime : UserRuntimeDirChoices()) {
    const Endpoint own = LocalEndpoint(runtime / kGrpcSocket);
    if (own.name == Variable("KERNCACHE_ENDPOINT")) return own;
  }
  return std::nullopt;
}

bool Listens(const fs::path& socket) {
  return !absl::IsUnavailable(Connect(socket, absl::Milliseconds(100)).status());
}

absl::StatusOr<pid_t> FindOwnProcess(const fs::path& socket, absl::Duration timeout) {
  KC_ASSIGN_OR_RETURN(const Descriptor connection, Connect(socket, timeout));
  KC_ASSIGN_OR_RETURN(const ucred peer, PeerOf(connection));
  if (peer.uid != geteuid()) {
    return absl::PermissionDeniedError(fmt::format("the daemon at {} is not yours, but {}'s",
                                                   Printable(socket.native()),
                                                   Printable(UserName(peer.uid))));
  }
  if (peer.pid > 0) return peer.pid;
  return absl::FailedPreconditionError(
      fmt::format("the daemon at {} runs outside this container", Printable(socket.native())));
}

absl::StatusOr<LocalLogin> LogIn(const fs::path& socket, const ClientOptions& options) {
  KC_ASSIGN_OR_RETURN(Descriptor grpc, Connect(socket, options.timeout));
  const fs::path login_socket = socket.parent_path() / kLoginSocket;
  KC_ASSIGN_OR_RETURN(const Descriptor login, Connect(login_socket, options.timeout));

  KC_ASSIGN_OR_RETURN(const ucred login_peer, PeerOf(login));
  KC_RETURN_IF_ERROR(CheckOwners(login_peer.uid, grpc, socket, options));
  KC_ASSIGN_OR_RETURN(std::string token, ReadToken(login, login_socket, options.timeout));
  return LocalLogin{std::move(grpc), std::move(token)};
}

absl::StatusOr<Descriptor> ConnectToRedis(const fs::path& socket, const ClientOptions& options) {
  if (socket.filename() != kGrpcSocket)
    return absl::NotFoundError("the endpoint has no redis.sock");
  KC_ASSIGN_OR_RETURN(Descriptor redis,
                      Connect(socket.parent_path() / kRedisSocket, options.timeout));
  KC_ASSIGN_OR_RETURN(const ucred peer, PeerOf(redis));
  KC_RETURN_IF_ERROR(CheckOwners(peer.uid, redis, socket, options));
  return redis;
}

}  // namespace kerncache
