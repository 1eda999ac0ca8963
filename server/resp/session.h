// What the Redis commands mean. There is no I/O here.

#ifndef KERNCACHE_SERVER_RESP_SESSION_H_
#define KERNCACHE_SERVER_RESP_SESSION_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "server/cache/cache.h"
#include "server/resp/reply.h"
#include "server/store/memory_cache.h"

namespace kerncache::resp {

// The release of Redis whose behaviour these commands follow.
inline constexpr char kRedisVersion[] = "7.0.0";

// What all sessions have in common. Thread-safe.
struct Shared {
  // A SCAN's place. Redis's cursors are numbers, and may come back on another connection.
  struct Cursor {
    std::string user;
    std::string page_token;
  };

  cache::Cache* cache;
  std::atomic<int64_t> max_wait_ms;  // For a lease.
  std::atomic<uint64_t> next_id;     // Of a session or a cursor.
  store::MemoryCache<Cursor> cursors{4 * kMiB};
};

// What a command may block on, which decides the threads that run it.
enum class WorkKind { kNone, kReading, kScanning, kWriting, kTier };

// One connection's state. Not thread-safe, but it may move between threads.
class Session : private cache::LeaseListener {
 public:
  using Words = std::span<const std::string>;

  // `process` names the peer in leases. `wake` is called from any thread, and must not block.
  Session(Shared* shared, std::string process, std::function<void()> wake);
  ~Session() override;

  // Until this succeeds, only AUTH, HELLO and QUIT work.
  absl::Status LogIn(cache::Caller caller);
  bool logged_in() const { return caller_.has_value(); }

  // Returns an empty charge on the buffers of whoever is logged in.
  cache::Charge OpenBuffers() const;

  WorkKind WorkKindOf(Words words) const;
  void Execute(Words words, Reply& reply);

  // The value of the next command, a SET, comes ahead of it in pieces. Appending is for kWriting.
  void StartValue(const std::string& redis_key, uint64_t size);
  void AppendValue(std::string_view piece);

  // A GET whose graph someone else may be compiling leaves no reply. Until it has one, call
  // ContinueGet at once and after each `wake`.
  bool has_unfinished_get() const { return unfinished_get_; }
  void ContinueGet(Reply& reply);

  // An MGET is answered a few keys at a time. Until it is done, execute the same words again.
  bool has_unfinished_mget() const { return mget_next_ != 0; }

  bool has_quit() const { return has_quit_; }

 private:
  struct Command;

  static const Command* FindCommand(const std::string& name);
  void Dispatch(Words words, Reply& reply);

  // In session.cc.
  void Auth(Words words, Reply& reply);
  void Client(Words words, Reply& reply);
  void Echo(Words words, Reply& reply);
  void Hello(Words words, Reply& reply);
  void Ping(Words words, Reply& reply);
  void Quit(Words words, Reply& reply);
  void Select(Words words, Reply& reply);
  void Introspect(Words words, Reply& reply);
  bool Authenticate(const std::string& password, Reply& reply);

  // In hit_commands.cc.
  void Peek(Words words, Reply& reply);
  void Hit(Words words, Reply& reply);

  // In data_commands.cc.
  void Get(Words words, Reply& reply);
  void MGet(Words words, Reply& reply);
  void Set(Words words, Reply& reply);
  void Del(Words words, Reply& reply);
  void Exists(Words words, Reply& reply);
  void Scan(Words words, Reply& reply);
  void DbSize(Words words, Reply& reply);
  void Info(Words words, Reply& reply);
  v1::Key KeyOf(std::string_view redis_key) const;
  v1::Filter DatabaseFilter() const;
  absl::StatusOr<uint64_t> CountKeys() const;
  absl::StatusOr<bool> Delete(const v1::Key& key);
  bool ReplyIfStored(v1::Key key, Reply& reply,
                     cache::Cache::Scope scope = cache::Cache::Scope::kTier);
  Words NextKeys(Words words) const;
  bool AskForLease(v1::Key key);

  void OnEvent(const v1::LeaseEvent& event) override;
  void OnEnd() override;

  Shared& shared_;
  cache::Cache& cache_;
  const uint64_t id_;
  const std::string process_;
  const std::function<void()> wake_;

  std::optional<cache::Caller> caller_;
  std::optional<cache::Admission::Permit> permit_;
  std::string space_;
  uint32_t database_ = 0;
  std::string client_name_;
  bool has_quit_ = false;
  size_t mget_next_ = 0;     // Both count words.
  size_t mget_fetched_ = 0;  // Those before this need not be asked of the tier again.

  std::optional<absl::StatusOr<cache::Put>> put_;  // From StartValue to the end of its command.

  // A connection has at most one lease, which ends with its SET or with the connection.
  v1::Key lease_key_;
  std::atomic<v1::LeaseEvent::State> lease_state_ = v1::LeaseEvent::STATE_UNSPECIFIED;
  std::unique_ptr<cache::Leases::Ticket> ticket_;
  std::atomic<bool> heartbeat_due_ = false;
  bool unfinished_get_ = false;
};

}  // namespace kerncache::resp

#endif  // KERNCACHE_SERVER_RESP_SESSION_H_
