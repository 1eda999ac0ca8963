#include "server/resp/connection.h"

#include <deque>
#include <list>
#include <utility>

#include "asio/co_spawn.hpp"
#include "asio/detached.hpp"
#include "asio/generic/stream_protocol.hpp"
#include "asio/io_context.hpp"
#include "asio/redirect_error.hpp"
#include "asio/ssl.hpp"
#include "asio/steady_timer.hpp"
#include "asio/use_awaitable.hpp"
#include "asio/write.hpp"
#include "common/files.h"
#include "common/log.h"
#include "common/status.h"
#include "fmt/core.h"
#include "server/resp/parser.h"
#include "server/resp/user_thread_pool.h"

namespace kerncache::resp {
namespace {

using Executor = UserThreadPool::Executor;
using Socket = asio::basic_stream_socket<asio::generic::stream_protocol, Executor>;
using Timer = asio::basic_waitable_timer<std::chrono::steady_clock,
                                         asio::wait_traits<std::chrono::steady_clock>, Executor>;
using Task = asio::awaitable<void, Executor>;
constexpr asio::use_awaitable_t<Executor> kAwait;

constexpr std::chrono::seconds kMaxStall(60);
constexpr absl::Duration kDrainTime = absl::Seconds(5);
constexpr size_t kCommandBuffer = 16 * kKiB;
constexpr size_t kValueBuffer = 256 * kKiB;
constexpr int kMaxUnauthenticated = 256;

// A command, or unsent replies, of up to this size are covered by the connection's own charge.
constexpr size_t kUnchargedBytes = 8 * kKiB;

// A client may send a whole pipeline before it reads a reply, so reading goes on until its user is
// at cache::kBufferLimit. Sending must get further, since it is what frees the rest. Replies are
// charged once they are made, and a connection whose replies pass the last limit is closed.
constexpr cache::FairShares::Limit kSendingLimit = {0.75, 6 * kMiB};
constexpr cache::FairShares::Limit kBacklogLimit = {1.0, 8 * kMiB};

// Memory is reserved in two coarse sizes. If it grew in small steps, many half-read commands could
// each wait for memory that the others hold.
uint64_t RoomForCommand(uint64_t size) {
  return size <= kUnchargedBytes ? 0 : size <= 128 * kKiB ? 128 * kKiB : 4 * kMiB;
}

// Increments a counter for its lifetime.
class ScopedCount {
 public:
  explicit ScopedCount(std::atomic<int>& count) : count_(count) { ++count_; }
  ScopedCount(const ScopedCount&) = delete;
  ~ScopedCount() { --count_; }

 private:
  std::atomic<int>& count_;
};

struct Environment {
  Shared* shared;
  net::TcpSecurity security;
  std::optional<asio::ssl::context> tls;
  std::atomic<int> busy = 0;             // Commands and replies that are under way.
  std::atomic<int> unauthenticated = 0;  // TCP connections that have not logged in.
};

// Errors on the socket are exceptions, which end the coroutines and so the connection.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Environment* environment, UserThreadPool* user_pool, cache::Charge descriptor_charge,
             Socket socket, std::string process)
      : environment_(*environment),
        user_pool_(*user_pool),
        counted_in_pool_(user_pool->connections),
        descriptor_charge_(std::move(descriptor_charge)),
        socket_(std::move(socket)),
        session_(environment->shared, std::move(process), [signal = signal_] {
          asio::post(signal->get_executor(), [signal] { signal->cancel(); });
        }) {}

  // `caller` is known already on the Unix socket, and not on TCP.
  static Task Run(std::shared_ptr<Connection> self, std::optional<cache::Caller> caller) {
    if (!caller) co_await self->AuthenticateTcp(caller);
    const absl::Status admitted =
        caller ? self->session_.LogIn(*std::move(caller)) : absl::OkStatus();
    if (admitted.ok()) {
      co_await self->ReadCommands();
    } else {
      self->reply_.Error(fmt::format("ERR max number of clients reached: {}", Message(admitted)));
    }
    self->Flush();
  }

 private:
  Task AuthenticateTcp(std::optional<cache::Caller>& caller) {
    unauthenticated_.emplace(environment_.unauthenticated);
    login_deadline_ = CloseOnStall();
    if (environment_.tls) {
      tls_.emplace(socket_, *environment_.tls);
      co_await tls_->async_handshake(asio::ssl::stream_base::server, kAwait);
      X509* certificate = SSL_get0_peer_certificate(tls_->native_handle());
      char name[128];
      if (certificate != nullptr &&
          X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_commonName, name,
                                    sizeof(name)) > 0) {
        caller = cache::Caller{.name = fmt::format("cert:{}", name)};
      }
    }
    if (environment_.security.AdmitsAnyone(
            environment_.shared->cache->policy()->HasRedisPasswords())) {
      caller = cache::Caller{.name = net::kAnonymous};
    }
  }

  Task ReadCommands() {
    std::vector<char> buffer(kCommandBuffer);
    std::string_view input;
    std::optional<ScopedCount> in_value;
    uint64_t room_for_value = 0;
    while (!session_.has_quit()) {
      switch (parser_.Next(input)) {
        case Parser::Event::kNeedsInput: {
          Flush();
          if (!in_value && buffer.size() > kCommandBuffer)
            buffer = std::vector<char>(kCommandBuffer);
          const uint64_t room = RoomForCommand(parser_.Trim()) + (in_value ? room_for_value : 0);
          input_memory_.Shrink(room);
          while (IsTooFarBehind()) co_await AwaitSignal();
          if (room > input_memory_.size())
            co_await AwaitMemory(input_memory_, room, cache::kBufferLimit);
          if (unauthenticated_ && session_.logged_in()) {
            unauthenticated_.reset();
            login_deadline_.reset();
          }
          const std::unique_ptr<Timer> deadline = room > 0 ? CloseOnStall() : nullptr;
          if (in_value) buffer.resize(kValueBuffer);
          auto read = tls_ ? tls_->async_read_some(asio::buffer(buffer), kAwait)
                           : socket_.async_read_some(asio::buffer(buffer), kAwait);
          input = {buffer.data(), co_await std::move(read)};
          break;
        }
        case Parser::Event::kValueStart:
          in_value.emplace(environment_.busy);
          room_for_value = kValueBuffer + cache::BuffersFor(parser_.value_size()) / 2;
          session_.StartValue(parser_.words()[1], parser_.value_size());
          break;
        case Parser::Event::kValuePiece:
          co_await RunOnWorker(WorkKind::kWriting,
                               [this] { session_.AppendValue(parser_.piece()); });
          break;
        case Parser::Event::kCommand:
          do {
            reply_.is_backed_up = !backlog_.empty();
            if (const WorkKind work_kind = session_.WorkKindOf(parser_.words());
                work_kind == WorkKind::kNone) {
              session_.Execute(parser_.words(), reply_);
            } else {
              co_await RunOnWorker(work_kind,
                                   [this] { session_.Execute(parser_.words(), reply_); });
            }
            if (reply_.memory() < Reply::kFull) continue;
            Flush();
            while (IsTooFarBehind()) co_await AwaitSignal();
          } while (session_.has_unfinished_mget());
          if (session_.has_unfinished_get()) co_await FinishGet();
          in_value.reset();
          break;
        case Parser::Event::kMalformed:
          reply_.Error("ERR Protocol error: " + parser_.error());
          co_return;
      }
    }
  }

  bool IsTooFarBehind() const {
    return backlog_memory_.size() > 0 && !backlog_memory_.AccountIsWithin(cache::kBufferLimit);
  }

  // Grows a charge as soon as the user's account allows.
  Task AwaitMemory(cache::Charge& charge, uint64_t size, cache::FairShares::Limit limit) {
    if (charge.size() == 0) charge = session_.OpenBuffers();
    if (charge.TryResize(size, limit)) co_return;
    const std::unique_ptr<Timer> deadline = CloseOnStall();
    Timer pause(socket_.get_executor());
    for (int tries = 1; !charge.TryResize(size, limit); ++tries) {
      if (!socket_.is_open()) throw std::runtime_error("closed");
      pause.expires_after(std::chrono::milliseconds(std::min(tries, 100)));
      co_await pause.async_wait(kAwait);
    }
  }

  Task FinishGet() {
    const ScopedCount busy(environment_.busy);
    for (session_.ContinueGet(reply_); session_.has_unfinished_get();
         session_.ContinueGet(reply_)) {
      Flush();
      co_await AwaitSignal();
    }
  }

  // Sends the replies so far. What the socket does not take at once is left to WriteBacklog.
  void Flush() {
    if (backlog_.empty() && reply_.long_values.empty() && !tls_ && !reply_.text.empty()) {
      const ssize_t sent = send(socket_.native_handle(), reply_.text.data(), reply_.text.size(),
                                MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent > 0) reply_.text.erase(0, sent);
    }
    if (reply_.long_values.empty() && reply_.text.empty()) {
      if (reply_.text.capacity() > kUnchargedBytes) reply_.text.shrink_to_fit();
      return;
    }
    backlog_size_ += sizeof(Reply) + backlog_.emplace_back(reply_.Take()).memory();
    if (backlog_size_ > kUnchargedBytes) {
      if (backlog_memory_.size() == 0) backlog_memory_ = session_.OpenBuffers();
      if (!backlog_memory_.TryResize(backlog_size_, kBacklogLimit)) {
        Close();
        throw std::runtime_error("too many unread replies");
      }
    }
    if (backlog_.size() > 1) return;
    asio::co_spawn(socket_.get_executor(), WriteBacklog(shared_from_this()),
                   [self = shared_from_this()](const std::exception_ptr& error) {
                     if (error) self->Close();
                   });
  }

  static Task WriteBacklog(std::shared_ptr<Connection> self) {
    const ScopedCount busy(self->environment_.busy);
    for (; !self->backlog_.empty(); self->backlog_.pop_front()) {
      Reply& reply = self->backlog_.front();
      for (Reply::LongValue& value : reply.long_values) co_await self->WriteValue(value);
      if (!reply.text.empty()) co_await self->Write(reply.text);
      self->backlog_size_ -= sizeof(Reply) + reply.memory();
      self->backlog_memory_.Shrink(self->backlog_size_);
      self->signal_->cancel();
    }
  }

  Task WriteValue(Reply::LongValue& long_value) {
    // Once its size is sent, a value can no longer be a miss. So all of it is checked first.
    cache::Download value = std::move(long_value.value);
    cache::Charge piece_memory;
    if (value.entry().size() > cache::kSmallMessageSize) {
      co_await AwaitMemory(piece_memory, std::min(value.entry().size(), kChunkSize), kSendingLimit);
    }
    absl::Status checked;
    if (value.entry().size() <= kChunkSize) {
      checked = value.Preload();
    } else {
      co_await RunOnWorker(WorkKind::kReading, [&] { checked = value.Preload(); });
    }
    if (!checked.ok()) co_return co_await Write(long_value.text_before, long_value.if_damaged);

    std::string head = fmt::format("{}${}\r\n", long_value.text_before, value.entry().size());
    do {
      store::Bytes piece;
      if (!value.done()) piece = value.Next().value_or(nullptr);
      if (piece == nullptr && value.entry().size() > 0) throw std::runtime_error("damaged value");
      const std::string_view bytes = piece == nullptr ? std::string_view() : *piece;
      const std::string_view tail = value.done() ? "\r\n" : "";
      co_await Write(head, bytes, tail);
      head.clear();
    } while (!value.done());
  }

  Task Write(std::string_view first, std::string_view second = {}, std::string_view third = {}) {
    const std::unique_ptr<Timer> deadline = CloseOnStall();
    const std::array buffers = {asio::buffer(first), asio::buffer(second), asio::buffer(third)};
    // By default asio writes 64 KiB at a time.
    auto in_large_steps = [](const asio::error_code& error, size_t) {
      return error ? 0 : 2 * kMiB;
    };
    auto write = tls_ ? asio::async_write(*tls_, buffers, in_large_steps, kAwait)
                      : asio::async_write(socket_, buffers, in_large_steps, kAwait);
    co_await std::move(write);
  }

  // Runs `work` on a worker thread for its kind, and resumes on this connection's loop.
  Task RunOnWorker(WorkKind work_kind, absl::FunctionRef<void()> work) {
    const ScopedCount busy(environment_.busy);
    asio::thread_pool& pool = user_pool_.WorkersFor(work_kind);
    auto start = [&pool, work](auto resume) {
      asio::post(pool, [work, resume = std::move(resume)]() mutable {
        work();
        asio::post(std::move(resume));
      });
    };
    co_await asio::async_initiate<decltype(kAwait)&, void()>(start, kAwait);
  }

  // Returns when the backlog has shrunk, or the state of the lease has changed.
  Task AwaitSignal() {
    if (!socket_.is_open()) throw std::runtime_error("closed");
    asio::error_code cancelled;
    co_await signal_->async_wait(asio::redirect_error(kAwait, cancelled));
  }

  // Closes the connection in a minute, unless the timer is destroyed first.
  std::unique_ptr<Timer> CloseOnStall() {
    auto timer = std::make_unique<Timer>(socket_.get_executor(), kMaxStall);
    timer->async_wait([weak = weak_from_this()](const asio::error_code& cancelled) {
      if (const auto self = weak.lock(); self != nullptr && !cancelled) self->Close();
    });
    return timer;
  }

  void Close() {
    asio::error_code ignored;
    socket_.close(ignored);
    signal_->cancel();
  }

  Environment& environment_;
  UserThreadPool& user_pool_;
  const ScopedCount counted_in_pool_;
  const cache::Charge descriptor_charge_;
  Socket socket_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  std::optional<ScopedCount> unauthenticated_;
  std::unique_ptr<Timer> login_deadline_;
  const std::shared_ptr<Timer> signal_ =
      std::make_shared<Timer>(socket_.get_executor(), Timer::time_point::max());

  Parser parser_;
  Session session_;
  Reply reply_;
  std::deque<Reply> backlog_;  // The first is being written.
  size_t backlog_size_ = 0;
  cache::Charge backlog_memory_;
  cache::Charge input_memory_;
};

absl::StatusOr<asio::ssl::context> TlsContext(const net::TcpSecurity& security) try {
  asio::ssl::context tls(asio::ssl::context::tls_server);
  tls.use_certificate_chain(asio::buffer(security.certificate));
  tls.use_private_key(asio::buffer(security.key), asio::ssl::context::pem);
  SSL_CTX_set_num_tickets(tls.native_handle(), 0);
  if (!security.client_ca.empty()) {
    tls.add_certificate_authority(asio::buffer(security.client_ca));
    tls.set_verify_mode(asio::ssl::verify_peer);
  }
  return tls;
} catch (const std::system_error& error) {
  return absl::InvalidArgumentError(fmt::format("the TLS files are bad: {}", error.what()));
}

}  // namespace

struct ConnectionPool::Threads {
  // TCP callers are unknown at this point, and so are all one user.
  struct Assignment {
    std::optional<uid_t> user;
    UserThreadPool user_pool;
  };

  // Returns the user's own pool, else an idle one, else a new one, else the least busy.
  UserThreadPool& PoolFor(std::optional<uid_t> user) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu) {
    const auto own = std::ranges::find(assignments, user, &Assignment::user);
    if (own != assignments.end()) return own->user_pool;
    auto chosen = std::ranges::min_element(assignments, {}, [](const Assignment& assignment) {
      return assignment.user_pool.connections.load();
    });
    if (chosen == assignments.end() ||
        (chosen->user_pool.connections > 0 && assignments.size() < max_pools)) {
      chosen = assignments.emplace(assignments.end());
    }
    if (chosen->user_pool.connections == 0) chosen->user = user;
    return chosen->user_pool;
  }

  void Serve(Descriptor descriptor, cache::Charge descriptor_charge,
             std::optional<net::LocalPeer> peer) try {
    const absl::MutexLock lock(&mu);
    UserThreadPool& user_pool = PoolFor(peer ? peer->caller.uid : std::nullopt);
    const Executor loop = user_pool.NextLoop();
    Socket socket(loop);
    socket.assign({peer ? AF_UNIX : AF_INET, 0}, descriptor.get());
    descriptor.Release();
    auto connection = std::make_shared<Connection>(
        &environment, &user_pool, std::move(descriptor_charge), std::move(socket),
        peer && peer->pid != 0 ? fmt::format("pid {}", peer->pid) : "");
    asio::co_spawn(loop,
                   Connection::Run(std::move(connection),
                                   peer ? std::optional(std::move(peer->caller)) : std::nullopt),
                   asio::detached);
  } catch (const std::system_error& error) {
    Log(LogLevel::kWarning, "cannot serve a connection: {}", error.what());
  }

  Environment environment;
  size_t max_pools = 1;
  absl::Mutex mu;
  std::list<Assignment> assignments ABSL_GUARDED_BY(mu);
};

absl::StatusOr<std::unique_ptr<ConnectionPool>> ConnectionPool::Start(
    Shared* shared, const net::TcpSecurity& security, int max_loops) {
  auto threads = std::make_unique<Threads>();
  threads->environment.shared = shared;
  threads->environment.security = security;
  if (!security.certificate.empty()) {
    KC_ASSIGN_OR_RETURN(threads->environment.tls, TlsContext(security));
  }
  threads->max_pools = std::clamp(max_loops / UserThreadPool::LoopCount(), 1, 32);
  return std::unique_ptr<ConnectionPool>(new ConnectionPool(std::move(threads)));
}

ConnectionPool::ConnectionPool(std::unique_ptr<Threads> threads) : threads_(std::move(threads)) {}

ConnectionPool::~ConnectionPool() {
  const absl::Time deadline = absl::Now() + kDrainTime;
  while (threads_->environment.busy > 0 && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(5));
  }
}

void ConnectionPool::ServeLocal(net::AcceptedConnection accepted) {
  // Room for a whole chunk saves the writer a trip through the event loop.
  const int size = 2 * kChunkSize;
  setsockopt(accepted.socket.get(), SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
  threads_->Serve(std::move(accepted.socket), std::move(accepted.descriptor_charge),
                  std::move(accepted.peer));
}

void ConnectionPool::ServeTcp(Descriptor socket, cache::Charge descriptor_charge) {
  if (threads_->environment.unauthenticated >= kMaxUnauthenticated) return;
  threads_->Serve(std::move(socket), std::move(descriptor_charge), {});
}

}  // namespace kerncache::resp
