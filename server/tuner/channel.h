// Whole messages over a socket, framed as worker.proto describes.

#ifndef KERNCACHE_SERVER_TUNER_CHANNEL_H_
#define KERNCACHE_SERVER_TUNER_CHANNEL_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/tuner/worker.pb.h"

namespace kerncache::tuner {

// Both return DEADLINE_EXCEEDED, or UNAVAILABLE if the other end is gone.
absl::Status SendMessage(int socket, const google::protobuf::Message& message, absl::Time deadline);
absl::Status ReceiveMessage(int socket, google::protobuf::Message& message, absl::Time deadline);

// The main loop of a child program. Ends the process when the daemon hangs up.
[[noreturn]] void ServeDaemon(
    absl::FunctionRef<absl::Status(const worker::Request&, worker::Response&)> handle);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_CHANNEL_H_
