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
#include "server/resp/crew.h"
#include "server/resp/parser.h"

namespace kerncache::resp {
namespace {

using Executor = Crew::Executor;
using Socket = asio::basic_stream_socket<asio::generic::stream_protocol, Executor>;
using Timer = asio::basic_waitable_timer<std::chrono::steady_clock,
                                         asio::wait_traits<std::chrono::steady_clock>, Executor>;
using Task = asio::awaitable<void, Executor>;
constexpr asio::use_awaitable_t<Executor> kAwait;

constexpr std::chrono::seconds kMaxStall(60);
constexpr absl::Duration kDrainTime = absl::Seconds(5);
constexpr size_t kCommandBuffer = 16 * kKiB;
constexpr size_t kValueBuffer = 256 * kKiB;
constexpr int kMaxStrangers = 256;

// This much of a command, or of unsent replies, comes with the connection's own charge.
constexpr size_t kIncluded = 8 * kKiB;

// A client may send a whole pipeline before it reads a reply, so reading goes on until its user is
// at cache::kBufferLimit. Sending must get further, since it is what frees the rest. Replies are
// charged once they are made, and a connection whose replies pass the last limit is closed.
constexpr cache::Shares::Limit kSendingLimit = {0.75, 6 * kMiB};
constexpr cache::Shares::Limit kBacklogLimit = {1.0, 8 * kMiB};

// Commands that waited for memory bit by bit could all end up half read. So there are two sizes.
uint64_t RoomForCommand(uint64_t size) {
  return size <= kIncluded ? 0 : size <= 128 * kKiB ? 128 * kKiB : 4 * kMiB;
}

// Counts something for as long as it lasts.
class Tally {
 public:
  explicit Tally(std::atomic<int>& count) : count_(count) { ++count_; }
  Tally(const Tally&) = delete;
  ~Tally() { --count_; }

 private:
  std::atomic<int>& count_;
};

struct Environment {
  Shared* shared;
  net::TcpSecurity security;
  std::optional<asio::ssl::context> tls;
  std::atomic<int> busy = 0;       // Commands and replies that are under way.
  std::atomic<int> strangers = 0;  // TCP connections that have not logged in.
};

// Errors on the socket are exceptions, which end the coroutines and so the connection.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Environment* environment, Crew* crew, cache::Charge seat, Socket socket,
             std::string process)
      : environment_(*environment),
        crew_(*crew),
        in_crew_(crew->connections),
        seat_(std::move(seat)),
        socket_(std::move(socket)),
        session_(environment->shared, std::move(process), [signal = signal_] {
          asio::post(signal->get_executor(), [signal] { signal->cancel(); });
        }) {}

  // `caller` is known already on the Unix socket, and not on TCP.
  static Task Run(std::shared_ptr<Connection> self, std::optional<cache::Caller> caller) {
    if (!caller) co_await self->MeetStranger(caller);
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
  Task MeetStranger(std::optional<cache::Caller>& caller) {
    stranger_.emplace(environment_.strangers);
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
    std::optional<Tally> in_value;
    uint64_t room_for_value = 0;
    while (!session_.has_quit()) {
      switch (parser_.Next(input)) {
        case Parser::Event::kHungry: {
          Flush();
          if (!in_value && buffer.size() > kCommandBuffer)
            buffer = std::vector<char>(kCommandBuffer);
          const uint64_t room = RoomForCommand(parser_.Trim()) + (in_value ? room_for_value : 0);
          input_memory_.Shrink(room);
          while (IsTooFarBehind()) co_await Signal();
          if (room > input_memory_.size())
            co_await Afford(input_memory_, room, cache::kBufferLimit);
          if (stranger_ && session_.logged_in()) {
            stranger_.reset();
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
          co_await InLane(Lane::kWriting, [this] { session_.AppendValue(parser_.piece()); });
          break;
        case Parser::Event::kCommand:
          do {
            reply_.is_backed_up = !backlog_.empty();
            if (const Lane lane = session_.LaneOf(parser_.words()); lane == Lane::kNone) {
              session_.Execute(parser_.words(), reply_);
            } else {
              co_await InLane(lane, [this] { session_.Execute(parser_.words(), reply_); });
            }
            if (reply_.memory() < Reply::kFull) continue;
            Flush();
            while (IsTooFarBehind()) co_await Signal();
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
  Task Afford(cache::Charge& charge, uint64_t size, cache::Shares::Limit limit) {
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
    const Tally busy(environment_.busy);
    for (session_.ContinueGet(reply_); session_.has_unfinished_get();
         session_.ContinueGet(reply_)) {
      Flush();
      co_await Signal();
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
      if (reply_.text.capacity() > kIncluded) reply_.text.shrink_to_fit();
      return;
    }
    backlog_size_ += sizeof(Reply) + backlog_.emplace_back(reply_.Take()).memory();
    if (backlog_size_ > kIncluded) {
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
    const Tally busy(self->environment_.busy);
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
    if (value.entry().size() > cache::kSmall) {
      co_await Afford(piece_memory, std::min(value.entry().size(), kChunkSize), kSendingLimit);
    }
    absl::Status checked;
    if (value.entry().size() <= kChunkSize) {
      checked = value.Preload();
    } else {
      co_await InLane(Lane::kReading, [&] { checked = value.Preload(); });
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

  // Runs `work` on a thread of the lane, and comes back to this connection's loop.
  Task InLane(Lane lane, absl::FunctionRef<void()> work) {
    const Tally busy(environment_.busy);
    asio::thread_pool& pool = crew_.PoolOf(lane);
    auto start = [&pool, work](auto resume) {
      asio::post(pool, [work, resume = std::move(resume)]() mutable {
        work();
        asio::post(std::move(resume));
      });
    };
    co_await asio::async_initiate<decltype(kAwait)&, void()>(start, kAwait);
  }

  // Returns when the backlog has shrunk, or the state of the lease has changed.
  Task Signal() {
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
  Crew& crew_;
  const Tally in_crew_;
  const cache::Charge seat_;
  Socket socket_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  std::optional<Tally> stranger_;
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
  struct Hired {
    std::optional<uid_t> user;
    Crew crew;
  };

  // The user's own crew, else an idle one, else a new one, else the least busy.
  Crew& CrewFor(std::optional<uid_t> user) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu) {
    const auto own = std::ranges::find(crews, user, &Hired::user);
    if (own != crews.end()) return own->crew;
    auto chosen = std::ranges::min_element(
        crews, {}, [](const Hired& hired) { return hired.crew.connections.load(); });
    if (chosen == crews.end() || (chosen->crew.connections > 0 && crews.size() < max_crews)) {
      chosen = crews.emplace(crews.end());
    }
    if (chosen->crew.connections == 0) chosen->user = user;
    return chosen->crew;
  }

  void Serve(Descriptor descriptor, cache::Charge seat, std::optional<net::LocalPeer> peer) try {
    const absl::MutexLock lock(&mu);
    Crew& crew = CrewFor(peer ? peer->caller.uid : std::nullopt);
    const Executor loop = crew.NextLoop();
    Socket socket(loop);
    socket.assign({peer ? AF_UNIX : AF_INET, 0}, descriptor.get());
    descriptor.Release();
    auto connection = std::make_shared<Connection>(
        &environment, &crew, std::move(seat), std::move(socket),
        peer && peer->pid != 0 ? fmt::format("pid {}", peer->pid) : "");
    asio::co_spawn(loop,
                   Connection::Run(std::move(connection),
                                   peer ? std::optional(std::move(peer->caller)) : std::nullopt),
                   asio::detached);
  } catch (const std::system_error& error) {
    Log(LogLevel::kWarning, "cannot serve a connection: {}", error.what());
  }

  Environment environment;
  size_t max_crews = 1;
  absl::Mutex mu;
  std::list<Hired> crews ABSL_GUARDED_BY(mu);
};

absl::StatusOr<std::unique_ptr<ConnectionPool>> ConnectionPool::Start(
    Shared* shared, const net::TcpSecurity& security, int max_loops) {
  auto threads = std::make_unique<Threads>();
  threads->environment.shared = shared;
  threads->environment.security = security;
  if (!security.certificate.empty()) {
    KC_ASSIGN_OR_RETURN(threads->environment.tls, TlsContext(security));
  }
  threads->max_crews = std::clamp(max_loops / Crew::LoopCount(), 1, 32);
  return std::unique_ptr<ConnectionPool>(new ConnectionPool(std::move(threads)));
}

ConnectionPool::ConnectionPool(std::unique_ptr<Threads> threads) : threads_(std::move(threads)) {}

ConnectionPool::~ConnectionPool() {
  const absl::Time deadline = absl::Now() + kDrainTime;
  while (threads_->environment.busy > 0 && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(5));
  }
}

void ConnectionPool::ServeLocal(net::Guest guest) {
  // Room for a whole chunk saves the writer a trip through the event loop.
  const int size = 2 * kChunkSize;
  setsockopt(guest.socket.get(), SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
  threads_->Serve(std::move(guest.socket), std::move(guest.seat), std::move(guest.peer));
}

void ConnectionPool::ServeTcp(Descriptor socket, cache::Charge seat) {
  if (threads_->environment.strangers >= kMaxStrangers) return;
  threads_->Serve(std::move(socket), std::move(seat), {});
}

}  // namespace kerncache::resp
