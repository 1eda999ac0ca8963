// Finding a daemon, and logging in to one on this machine.

#ifndef KERNCACHE_CLIENT_CPP_ENDPOINT_H_
#define KERNCACHE_CLIENT_CPP_ENDPOINT_H_

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/descriptor.h"
#include "kerncache/client_options.h"

namespace kerncache {

struct Endpoint {
  // "unix:PATH" or "HOST:PORT".
  std::string name;
  // The absolute path of grpc.sock. Empty for TCP.
  std::filesystem::path socket;
};

// Parses `options.endpoint` or, if that is empty, picks the default place where a daemon listens.
// That none does is no error: connecting will say so.
absl::StatusOr<Endpoint> FindEndpoint(const ClientOptions& options);

// Returns KERNCACHE_ENDPOINT if `kerncache run` set it to the user's own daemon, and the job has
// not changed it since.
std::optional<Endpoint> OwnEndpointOfRun();

// Whether a daemon accepts connections there, or would if it were not busy or frozen.
bool Listens(const std::filesystem::path& socket);

// Returns the process of the daemon there. PERMISSION_DENIED if it is another user's.
absl::StatusOr<pid_t> FindOwnProcess(const std::filesystem::path& socket, absl::Duration timeout);

struct LocalLogin {
  // Connected to grpc.sock. Using this very socket leaves no moment in which another user's daemon
  // could take the place of the one that was checked.
  Descriptor socket;
  std::string token;
};

// PERMISSION_DENIED if the daemon's user is not trusted, UNAVAILABLE if there is no daemon.
absl::StatusOr<LocalLogin> LogIn(const std::filesystem::path& socket, const ClientOptions& options);

// Connects to the redis.sock that belongs to `socket`, with the same checks.
absl::StatusOr<Descriptor> ConnectToRedis(const std::filesystem::path& socket,
                                          const ClientOptions& options);

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_CPP_ENDPOINT_H_
