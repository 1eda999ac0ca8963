#include "server/cache/cache.h"

#include <deque>
#include <thread>

#include "common/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/cache/admin/bulk_operations.h"
#include "server/cache/admin/reports.h"
#include "server/cache/report/explainer.h"
#include "tests/support/store_fixture.h"

namespace kerncache::cache {
namespace {

using Event = v1::LeaseEvent;
using Why = v1::ExplainMissesResponse;

const Caller kAlice = {.name = "alice"};

// One process's request for one lease.
class Party : public LeaseListener {
 public:
  Party(Cache& cache, const std::string& name, const std::string& process,
        v1::LeaseRequest request = {}) {
    *request.mutable_lookup()->mutable_key() = MakeKey(name);
    request.set_process(process);
    ticket_ = cache.Lease(kAlice, request, this).value();
  }
  ~Party() override { Leave(); }

  void Leave() { ticket_.reset(); }
  void OnEvent(const Event& event) override { state = event.state(); }
  void OnEnd() override { ended = true; }

  std::atomic<Event::State> state = Event::STATE_UNSPECIFIED;
  std::atomic<bool> ended = false;

 private:
  std::unique_ptr<Leases::Ticket> ticket_;
};

class CacheTest : public ::testing::Test, public StoreFixture {
 protected:
  absl::Status Put(const v1::Key& key, std::string_view bytes,
                   const std::map<std::string, std::string>& fields = {}) {
    v1::PutHeader header;
    *header.mutable_key() = key;
    header.mutable_fields()->insert(fields.begin(), fields.end());
    return cache_->PutBytes(kAlice, header, bytes).status();
  }

  Why::Miss Explain(const v1::Key& key, const std::map<std::string, std::string>& fields = {}) {
    v1::GetRequest request;
    *request.mutable_key() = key;
    request.mutable_fields()->insert(fields.begin(), fields.end());
    EXPECT_FALSE(cache_->Get(kAlice, request).value());
    EXPECT_TRUE(Put(key, "made after the miss", fields).ok());
    return ExplainMisses(*cache_, kAlice, {}).value().misses(0);
  }

  const std::unique_ptr<Cache> cache_ =
      Cache::Open(Options(4 * kMiB), 128 * kMiB, Options(0).clock).value();
};

TEST_F(CacheTest, AWaitEndsAtItsDeadline) {
  const Party holder(*cache_, "a", "p"), waiter(*cache_, "a", "q");
  Advance(absl::Minutes(4));
  cache_->leases().Tick();
  EXPECT_EQ(waiter.state, Event::WAITING);
  Advance(absl::Minutes(1));
  cache_->leases().Tick();
  EXPECT_EQ(waiter.state, Event::DECLINED);
  EXPECT_FALSE(holder.ended);
}

TEST_F(CacheTest, AfterARestartWaitersGiveTheHolderTimeToComeBack) {
  v1::LeaseRequest waited, held;
  waited.set_was_waiting(true);
  *held.mutable_held_for() = ToProto(absl::Minutes(1));
  const Party waiter(*cache_, "a", "q", waited), newcomer(*cache_, "a", "r");
  const Party orphan(*cache_, "b", "s", waited);
  Advance(absl::Seconds(9));
  cache_->leases().Tick();
  const Party holder(*cache_, "a", "p", held), pretender(*cache_, "a", "t", held);
  EXPECT_EQ(orphan.state, Event::WAITING);
  Advance(absl::Seconds(1));
  cache_->leases().Tick();
  EXPECT_EQ(holder.state, Event::GRANTED);
  EXPECT_EQ(pretender.state, Event::DECLINED);
  EXPECT_EQ(waiter.state, Event::WAITING);
  EXPECT_EQ(newcomer.state, Event::WAITING);
  EXPECT_EQ(orphan.state, Event::GRANTED);
}

TEST_F(CacheTest, AHoldEndsAtItsLimitWhichARestartDoesNotRenew) {
  cache_->leases().SetMaxHold(absl::Minutes(3));
  v1::LeaseRequest held;
  *held.mutable_held_for() = ToProto(absl::Minutes(1));
  const Party holder(*cache_, "a", "p", held), waiter(*cache_, "a", "q");
  Advance(absl::Seconds(119));
  cache_->leases().Tick();
  EXPECT_FALSE(holder.ended);
  Advance(absl::Seconds(1));
  cache_->leases().Tick();
  EXPECT_TRUE(holder.ended);
  EXPECT_EQ(waiter.state, Event::GRANTED);
}

TEST_F(CacheTest, SettingTheDateEndsNoWait) {
  StoreFixture other;
  const std::unique_ptr<Cache> cache = Cache::Open(other.Options(kMiB)).value();
  const Party holder(*cache, "a", "p"), waiter(*cache, "a", "q");
  other.Advance(absl::Hours(24));
  cache->leases().Tick();
  EXPECT_EQ(waiter.state, Event::WAITING);
}

TEST_F(CacheTest, ACycleThatInheritanceClosesIsBroken) {
  Party p_holds_a(*cache_, "a", "p");
  const Party r_holds_b(*cache_, "b", "r"), q_wants_b(*cache_, "b", "q");
  const Party q_wants_a(*cache_, "a", "q"), r_wants_a(*cache_, "a", "r");
  p_holds_a.Leave();
  EXPECT_EQ(q_wants_a.state, Event::GRANTED);
  EXPECT_EQ(r_wants_a.state, Event::DECLINED);
  EXPECT_EQ(q_wants_b.state, Event::WAITING);
}

TEST_F(CacheTest, RandomLeasesNeverDeadlock) {
  std::mt19937 random(0);
  for (int round = 0; round < 200; ++round) {
    std::map<std::string, std::deque<Party>> processes;
    for (int i = 0; i < 20; ++i) {
      const std::string process = std::to_string(random() % 5);
      processes[process].emplace_back(*cache_, std::to_string(random() % 5), process);
    }
    // A process that waits for nothing finishes, and lets go of all that it holds.
    while (!processes.empty()) {
      const auto free = std::ranges::find_if(processes, [](const auto& process) {
        return std::ranges::none_of(
            process.second, [](const Party& party) { return party.state == Event::WAITING; });
      });
      ASSERT_NE(free, processes.end()) << "round " << round;
      processes.erase(free);
    }
    ASSERT_TRUE(cache_->leases().List().empty());
  }
}

TEST_F(CacheTest, ExplainsEachKindOfMiss) {
  const std::map<std::string, std::string> fields = {{"torch", "2.10"}, {"graph", "g"}, {"x", "y"}};
  std::map<std::string, std::string> newer = fields;
  newer["torch"] = "2.11";
  v1::Key key = MakeKey("a");
  EXPECT_EQ(Explain(key, fields).cause(), Why::NEVER_STORED);
  key.set_rank(1);
  EXPECT_EQ(Explain(key, fields).cause(), Why::OTHER_RANK);
  key.set_config_hash("newer");
  const Why::Miss miss = Explain(key, newer);
  EXPECT_EQ(miss.cause(), Why::OTHER_CONFIG);
  ASSERT_EQ(miss.differences_size(), 1);
  EXPECT_EQ(miss.differences(0).ShortDebugString(),
            R"(field: "torch" wanted: "2.11" stored: "2.10")");
  EXPECT_EQ(Explain(MakeKey("b"), fields).cause(), Why::NEVER_STORED);
  newer["graph"] = "h";
  EXPECT_EQ(Explain(MakeKey("c"), newer).cause(), Why::OTHER_NAME);

  ASSERT_TRUE(cache_->Delete(kAlice, key).value());
  EXPECT_EQ(Explain(key).cause(), Why::DELETED);
  for (int i = 0; i < 3; ++i)
    ASSERT_TRUE(Put(MakeKey("large" + std::to_string(i)), RandomBytes(i, 2 * kMiB)).ok());
  EXPECT_EQ(Explain(key).cause(), Why::EVICTED);
}

TEST_F(CacheTest, AUserWhoseNameASharedNamespaceHasDoesNotOwnIt) {
  Policy policy;
  policy.namespaces["alice"] = {};
  EXPECT_FALSE(policy.Allows(kAlice, Right::kRead, "alice"));
  EXPECT_TRUE(policy.Allows(kAlice, Right::kWrite, policy.HomeOf(kAlice)));
}

TEST_F(CacheTest, EverythingAtOnceGivesOnlyWholeValues) {
  // A value's size is also its seed, so that each can be checked on its own.
  auto work = [&](int thread) {
    std::mt19937 random(thread);
    for (int step = 0; step < 400; ++step) {
      const v1::Key key = MakeKey(std::to_string(random() % 100));
      const unsigned choice = random() % 20;
      if (choice < 7) {
        const Party party(*cache_, key.name(), std::to_string(thread));
        const size_t size = random() % 2 == 0 ? random() % 2000 : 5'000 * (random() % 80);
        EXPECT_EQ(Put(key, RandomBytes(size, size)), absl::OkStatus());
      } else if (choice < 17) {
        const std::string bytes = cache_->GetBytes(kAlice, key).value().value_or("");
        EXPECT_TRUE(bytes == RandomBytes(bytes.size(), bytes.size()));
      } else if (choice == 17) {
        EXPECT_TRUE(cache_->Delete(kAlice, key).ok());
      } else if (choice == 18) {
        EXPECT_TRUE(List(*cache_, kAlice, {}).ok());
      } else {
        EXPECT_EQ(cache_->store().Maintain(), absl::OkStatus());
        cache_->leases().Tick();
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 6; ++thread) threads.emplace_back(work, thread);
  }
  ASSERT_TRUE(Purge(*cache_, kAlice, {}).ok());
  const v1::Stats stats = GetStats(*cache_, kAlice, {}).value();
  EXPECT_EQ(stats.usage_size(), 0);
  EXPECT_FALSE(stats.activity(0).counters().contains("damaged"));
  EXPECT_GT(stats.activity(0).counters().at("evictions"), 0);
}

}  // namespace
}  // namespace kerncache::cache
