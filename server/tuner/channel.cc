#include "server/tuner/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "common/status.h"
#include "common/units.h"

namespace kerncache::tuner {
namespace {

constexpr uint32_t kMaxMessageSize = 64 * kMiB;

// `direction` is POLLIN or POLLOUT.
absl::Status Transfer(int socket, int16_t direction, std::span<char> bytes, absl::Time deadline) {
  while (!bytes.empty()) {
    const absl::Duration left = deadline - absl::Now();
    if (left <= absl::ZeroDuration()) return absl::DeadlineExceededError("no answer");
    pollfd ready = {.fd = socket, .events = direction};
    if (poll(&ready, 1, absl::ToInt64Milliseconds(std::min(left, absl::Hours(1))) + 1) <= 0)
      continue;
    const ssize_t moved =
        direction == POLLIN ? recv(socket, bytes.data(), bytes.size(), MSG_DONTWAIT)
                            : send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (moved < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (moved <= 0) return absl::UnavailableError("the connection was closed");
    bytes = bytes.subspan(moved);
  }
  return absl::OkStatus();
}

// glibc before 2.34 can neither do this at a spawn, nor in one call.
void CloseInheritedDescriptors() {
  std::vector<int> descriptors;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    descriptors.push_back(std::stoi(entry.path().filename()));
  }
  for (const int descriptor : descriptors) {
    if (descriptor > STDERR_FILENO) close(descriptor);
  }
}

}  // namespace

absl::Status SendMessage(int socket, const google::protobuf::Message& message,
                         absl::Time deadline) {
  const uint32_t size = message.ByteSizeLong();
  std::string frame(reinterpret_cast<const char*>(&size), sizeof(size));
  message.AppendToString(&frame);
  return Transfer(socket, POLLOUT, frame, deadline);
}

absl::Status ReceiveMessage(int socket, google::protobuf::Message& message, absl::Time deadline) {
  uint32_t size = 0;
  KC_RETURN_IF_ERROR(
      Transfer(socket, POLLIN, {reinterpret_cast<char*>(&size), sizeof(size)}, deadline));
  if (size > kMaxMessageSize) return absl::UnavailableError("the message is too large");
  std::string bytes(size, '\0');
  KC_RETURN_IF_ERROR(Transfer(socket, POLLIN, bytes, deadline));
  if (!message.ParseFromString(bytes)) return absl::UnavailableError("the message is malformed");
  return absl::OkStatus();
}

void ServeDaemon(
    absl::FunctionRef<absl::Status(const worker::Request&, worker::Response&)> handle) {
  if (isfdtype(STDIN_FILENO, S_IFSOCK) != 1) {
    std::fputs("This program is for kerncached to run.\n", stderr);
    _exit(2);
  }
  CloseInheritedDescriptors();
  worker::Request request;
  while (ReceiveMessage(STDIN_FILENO, request, absl::InfiniteFuture()).ok()) {
    worker::Response response;
    alarm(request.timeout_seconds());
    const absl::Status status = handle(request, response);
    alarm(0);
    response.set_code(status.raw_code());
    response.set_message(std::string(Message(status)));
    if (!SendMessage(STDIN_FILENO, response, absl::InfiniteFuture()).ok()) break;
  }
  _exit(0);  // Tearing down a CUDA context in order would only take longer.
}

}  // namespace kerncache::tuner
