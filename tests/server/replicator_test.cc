// The cache's side of sharing between nodes, on a tier that is only a map.

#include <map>

#include "common/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/cache/cache.h"
#include "tests/support/store_fixture.h"

namespace kerncache::cache {
namespace {

// What the nodes have in common. Values must be small enough to lie in their records.
struct FakeBucket {
  absl::Mutex mu;
  std::map<std::string, store::Record> records;
  bool writable = true;
  int readers = 0;
  int readers_wanted = 0;  // Reads wait until there have been this many.
};

class MapTier : public Tier {
 public:
  explicit MapTier(FakeBucket* bucket) : bucket_(*bucket) {}

  const Traits& traits() const override { return traits_; }
  Health health() const override { return {}; }

  absl::StatusOr<bool> Read(const v1::Key& key,
                            absl::FunctionRef<absl::StatusOr<bool>(const store::Record&)> wanted,
                            absl::FunctionRef<absl::Status(std::string_view)> on_piece) override {
    auto all_here = [&] { return bucket_.readers >= bucket_.readers_wanted; };
    const absl::MutexLock lock(&bucket_.mu);
    ++bucket_.readers;
    if (!bucket_.mu.AwaitWithTimeout(absl::Condition(&all_here), traits_.timeout)) return false;
    const auto found = bucket_.records.find(store::EncodeKey(key));
    if (found == bucket_.records.end() || !wanted(found->second).value()) return false;
    for (const store::Piece& piece : found->second.pieces()) {
      KC_RETURN_IF_ERROR(on_piece(piece.data()));
    }
    return true;
  }

  absl::Status Write(const store::Record& record,
                     absl::FunctionRef<absl::StatusOr<std::string>(const store::Piece&)>) override {
    const absl::MutexLock lock(&bucket_.mu);
    bucket_.records[store::EncodeKey(record.entry().key())] = record;
    return absl::OkStatus();
  }

  absl::Status Delete(const v1::Key& key) override {
    const absl::MutexLock lock(&bucket_.mu);
    bucket_.records.erase(store::EncodeKey(key));
    return absl::OkStatus();
  }

  absl::Status AwaitWritable(absl::Duration) override {
    const absl::MutexLock lock(&bucket_.mu);
    return bucket_.mu.AwaitWithTimeout(absl::Condition(&bucket_.writable), absl::Milliseconds(10))
               ? absl::OkStatus()
               : absl::UnavailableError("down");
  }

  absl::StatusOr<bool> Has(const v1::Key&) override { return Lacking(); }
  absl::Status List(const std::string&, const std::optional<std::string>&,
                    absl::FunctionRef<absl::Status(const absl::StatusOr<v1::Entry>&)>) override {
    return Lacking();
  }
  absl::StatusOr<std::optional<Claim>> ReadClaim(const v1::Key&) override { return Lacking(); }
  absl::StatusOr<std::optional<std::string>> WriteClaim(const v1::Key&, const std::string&,
                                                        const std::string&) override {
    return Lacking();
  }
  absl::Status EraseClaim(const v1::Key&, const std::string&) override { return Lacking(); }
  void Cancel() override {}

 private:
  static absl::Status Lacking() { return absl::UnimplementedError("this is only a map"); }

  const Traits traits_ = {"map", absl::Seconds(20), absl::Seconds(30)};
  FakeBucket& bucket_;
};

class Node : public StoreFixture {
 public:
  explicit Node(FakeBucket* bucket) : bucket_(bucket) { Start(); }

  void Start() {
    cache.reset();
    cache = Cache::Open(Options(kMiB)).value();
    Policy policy;
    policy.namespaces["team"] = {.writers = {.everyone = true}, .remote = true};
    cache->SetPolicy(policy);
    EXPECT_TRUE(cache->Attach(std::make_unique<MapTier>(bucket_)).ok());
  }

  void Put(const std::string& name, std::string_view bytes) {
    v1::PutHeader header;
    *header.mutable_key() = MakeKey(name, "team");
    EXPECT_TRUE(cache->PutBytes(user, header, bytes).ok());
  }

  std::optional<std::string> Get(const std::string& name) {
    return cache->GetBytes(user, MakeKey(name, "team")).value();
  }

  void AwaitUploads() const {
    while (cache->replicator()->health().queued > 0) absl::SleepFor(absl::Milliseconds(2));
  }

  const Caller user = {.name = "alice"};
  std::unique_ptr<Cache> cache;

 private:
  FakeBucket* const bucket_;
};

void SetWritable(FakeBucket& bucket, bool writable) {
  const absl::MutexLock lock(&bucket.mu);
  bucket.writable = writable;
}

TEST(ReplicatorTest, ABatchIsFetchedInParallel) {
  FakeBucket bucket;
  Node writer(&bucket), reader(&bucket);
  Cache::GetRequests requests;
  for (int i = 0; i < 100; ++i) {
    if (i % 10 != 0) writer.Put(std::to_string(i), "x");
    *requests.Add()->mutable_key() = MakeKey(std::to_string(i), "team");
  }
  writer.AwaitUploads();
  bucket.readers_wanted = 16;
  EXPECT_THAT(reader.cache->FetchAhead(reader.user, requests, true), testing::Each(false));
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(reader.cache->Get(reader.user, requests[i], Cache::Scope::kNode)->has_value(),
              i % 10 != 0);
  }
  EXPECT_EQ(bucket.readers, 100);
}

TEST(ReplicatorTest, OnlyAUsersDeletionReachesTheTierAndItOutlivesARestart) {
  FakeBucket bucket;
  Node node(&bucket);
  for (const char* name : {"lost", "deleted"}) node.Put(name, "old");
  node.AwaitUploads();
  SetWritable(bucket, false);
  for (const char* name : {"lost", "deleted"}) node.Put(name, "new");
  // As eviction and damage do.
  ASSERT_TRUE(node.cache->store().Delete(MakeKey("lost", "team")).value());
  ASSERT_TRUE(node.cache->Delete(node.user, MakeKey("deleted", "team")).value());
  node.Start();
  SetWritable(bucket, true);
  node.AwaitUploads();

  Node other(&bucket);
  EXPECT_EQ(other.Get("lost"), "old");
  EXPECT_EQ(other.Get("deleted"), std::nullopt);
}

}  // namespace
}  // namespace kerncache::cache
