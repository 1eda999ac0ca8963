#include "server/resp/connection.h"

#include <sched.h>

#include <deque>
#include <thread>
#include <utility>

#include "asio/co_spawn.hpp"
#include "asio/detached.hpp"
#include "asio/generic/stream_protocol.hpp"
#include "asio/io_context.hpp"
#include "asio/redirect_error.hpp"
#include "asio/ssl.hpp"
#include "asio/steady_timer.hpp"
#include "asio/thread_pool.hpp"
#include "asio/use_awaitable.hpp"
#include "asio/write.hpp"
#include "common/files.h"
#include "common/status.h"
#include "fmt/core.h"
#include "server/resp/parser.h"

namespace kerncache::resp {
namespace {

using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<asio::generic::stream_protocol, Executor>;
using Timer = asio::basic_waitable_timer<std::chrono::steady_clock,
                                         asio::wait_traits<std::chrono::steady_clock>, Executor>;
using Task = asio::awaitable<void, Executor>;
constexpr asio::use_awaitable_t<Executor> kAwait;

constexpr std::chrono::seconds kMaxStall(60);
constexpr absl::Duration kDrainTime = absl::Seconds(5);
constexpr std::chrono::microseconds kLinger(50);
constexpr size_t kCommandBuffer = 16 * kKiB;
constexpr size_t kValueBuffer = 256 * kKiB;
constexpr int kMaxStrangers = 256;

// A client may send a whole pipeline before it reads a reply, so reading goes on until this much
// waits to be written.
constexpr size_t kMaxBacklog = 16 * kMiB;
constexpr size_t kBacklogPerValue = 256;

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
  // In the order of `Lane`, without kNone.
  asio::thread_pool lanes[4] = {asio::thread_pool(4), asio::thread_pool(2), asio::thread_pool(8),
                                asio::thread_pool(16)};
};

// Errors on the socket are exceptions, which end the coroutines and so the connection.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Environment* environment, Socket socket, std::string process)
      : environment_(*environment),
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
    while (!session_.has_quit()) {
      switch (parser_.Next(input)) {
        case Parser::Event::kHungry: {
          Flush();
          while (backlog_size_ > kMaxBacklog) co_await Signal();
          if (stranger_ && session_.logged_in()) {
            stranger_.reset();
            login_deadline_.reset();
          }
          const std::unique_ptr<Timer> deadline = in_value ? CloseOnStall() : nullptr;
          if (in_value) buffer.resize(kValueBuffer);
          auto read = tls_ ? tls_->async_read_some(asio::buffer(buffer), kAwait)
                           : socket_.async_read_some(asio::buffer(buffer), kAwait);
          input = {buffer.data(), co_await std::move(read)};
          break;
        }
        case Parser::Event::kValueStart:
          in_value.emplace(environment_.busy);
          session_.StartValue(parser_.words()[1], parser_.value_size());
          break;
        case Parser::Event::kValuePiece:
          co_await InLane(Lane::kWriting, [this] { session_.AppendValue(parser_.piece()); });
          break;
        case Parser::Event::kCommand:
          if (const Lane lane = session_.LaneOf(parser_.words()); lane == Lane::kNone) {
            session_.Execute(parser_.words(), reply_);
          } else {
            co_await InLane(lane, [this] { session_.Execute(parser_.words(), reply_); });
          }
          if (session_.has_unfinished_get()) co_await FinishGet();
          in_value.reset();
          break;
        case Parser::Event::kMalformed:
          reply_.Error("ERR Protocol error: " + parser_.error());
          co_return;
      }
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
    if (reply_.long_values.empty() && reply_.text.empty()) return;
    Reply& queued = backlog_.emplace_back();
    queued.long_values.swap(reply_.long_values);
    queued.text.swap(reply_.text);
    backlog_size_ += SizeOf(queued);
    if (backlog_.size() > 1) return;
    asio::co_spawn(socket_.get_executor(), WriteBacklog(shared_from_this()),
                   [self = shared_from_this()](const std::exception_ptr& error) {
                     if (error) self->Close();
                   });
  }

  static size_t SizeOf(const Reply& reply) {
    size_t size = reply.text.size();
    for (const auto& value : reply.long_values) size += value.text_before.size() + kBacklogPerValue;
    return size;
  }

  static Task WriteBacklog(std::shared_ptr<Connection> self) {
    const Tally busy(self->environment_.busy);
    for (; !self->backlog_.empty(); self->backlog_.pop_front()) {
      Reply& reply = self->backlog_.front();
      for (Reply::LongValue& value : reply.long_values) co_await self->WriteValue(value);
      if (!reply.text.empty()) co_await self->Write(reply.text);
      self->backlog_size_ -= SizeOf(reply);
      self->signal_->cancel();
    }
  }

  Task WriteValue(Reply::LongValue& long_value) {
    // Once its size is sent, a value can no longer be a miss. So all of it is checked first.
    cache::Download value = std::move(long_value.value);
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
    asio::thread_pool& pool = environment_.lanes[static_cast<int>(lane) - 1];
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

// Half of the cores, since the clients need the others.
int LoopCount() {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof(cores), &cores);
  return std::clamp(CPU_COUNT(&cores) / 2, 1, 8);
}

}  // namespace

struct ConnectionPool::Threads {
  struct Loop {
    asio::io_context context{1};
    asio::executor_work_guard<Executor> keep_running = asio::make_work_guard(context);
    std::thread thread{&Loop::Run, this};

    // Waking a thread costs the client more than a hit costs us, so the loop lingers before
    // sleeping.
    void Run() {
      using Clock = std::chrono::steady_clock;
      while (context.run_one() > 0) {
        for (Clock::time_point last_work = Clock::now(); Clock::now() - last_work < kLinger;) {
          if (context.poll() > 0) last_work = Clock::now();
        }
      }
    }
  };

  void Serve(Descriptor descriptor, std::optional<net::LocalPeer> peer) {
    const Executor loop = loops[next_loop++ % loops.size()].context.get_executor();
    Socket socket(loop);
    asio::error_code error;
    socket.assign({peer ? AF_UNIX : AF_INET, 0}, descriptor.get(), error);
    if (error) return;
    descriptor.Release();
    auto connection = std::make_shared<Connection>(
        &environment, std::move(socket),
        peer && peer->pid != 0 ? fmt::format("pid {}", peer->pid) : "");
    asio::co_spawn(loop,
                   Connection::Run(std::move(connection),
                                   peer ? std::optional(std::move(peer->caller)) : std::nullopt),
                   asio::detached);
  }

  Environment environment;
  std::deque<Loop> loops;
  std::atomic<size_t> next_loop = 0;
};

absl::StatusOr<std::unique_ptr<ConnectionPool>> ConnectionPool::Start(
    Shared* shared, const net::TcpSecurity& security) {
  auto threads = std::make_unique<Threads>();
  threads->environment.shared = shared;
  threads->environment.security = security;
  if (!security.certificate.empty()) {
    KC_ASSIGN_OR_RETURN(threads->environment.tls, TlsContext(security));
  }
  threads->loops.resize(LoopCount());
  return std::unique_ptr<ConnectionPool>(new ConnectionPool(std::move(threads)));
}

ConnectionPool::ConnectionPool(std::unique_ptr<Threads> threads) : threads_(std::move(threads)) {}

ConnectionPool::~ConnectionPool() {
  const absl::Time deadline = absl::Now() + kDrainTime;
  while (threads_->environment.busy > 0 && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(5));
  }
  for (Threads::Loop& loop : threads_->loops) {
    loop.context.stop();
    loop.thread.join();
  }
  // The lanes hand their connections back to the loops, which then destroy them.
  for (asio::thread_pool& lane : threads_->environment.lanes) lane.join();
}

void ConnectionPool::ServeLocal(Descriptor socket, net::LocalPeer peer) {
  // Room for a whole chunk saves the writer a trip through the event loop.
  const int size = 2 * kChunkSize;
  setsockopt(socket.get(), SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
  threads_->Serve(std::move(socket), std::move(peer));
}

void ConnectionPool::ServeTcp(Descriptor socket) {
  if (threads_->environment.strangers < kMaxStrangers) threads_->Serve(std::move(socket), {});
}

}  // namespace kerncache::resp
