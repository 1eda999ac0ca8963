#ifndef KERNCACHE_SERVER_RPC_SOCKET_POLLER_H_
#define KERNCACHE_SERVER_RPC_SOCKET_POLLER_H_

#include <grpcpp/completion_queue.h>

#include <thread>

namespace kerncache::rpc {

// Keeps gRPC's sockets polled for as long as it exists.
//
// In gRPC 1.51, a server that has a callback method leaves all polling to the threads for
// callbacks. After a second without one, they sleep for 100 ms, and every other call waits for
// them. A thread that waits on any ordinary queue polls all of the process's sockets meanwhile.
class SocketPoller {
 public:
  ~SocketPoller() { queue_.Shutdown(); }

 private:
  grpc::CompletionQueue queue_;  // Nothing is ever put into it.
  std::jthread thread_{[this] {
    void* tag = nullptr;
    bool ok = false;
    queue_.Next(&tag, &ok);
  }};
};

}  // namespace kerncache::rpc

#endif  // KERNCACHE_SERVER_RPC_SOCKET_POLLER_H_
