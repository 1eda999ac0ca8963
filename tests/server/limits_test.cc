#include <sys/socket.h>

#include <deque>
#include <random>
#include <thread>

#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/notification.h"
#include "gtest/gtest.h"
#include "server/cache/limits/fair_shares.h"
#include "server/cache/limits/per_user_semaphore.h"
#include "server/net/connection_admitter.h"

namespace kerncache::cache {
namespace {

TEST(FairSharesTest, RandomChargesStayWithinTheTotalAndLeaveRoomForANewcomer) {
  constexpr FairShares::Limit kLimit = {1.0};
  FairShares shares(100'000);
  std::mt19937 random(0);
  std::vector<Charge> charges;
  for (int i = 0; i < 300; ++i) charges.push_back(shares.Open(std::to_string(i % 3)));
  int refusals = 0;
  for (int step = 0; step < 20'000; ++step) {
    refusals += !charges[random() % charges.size()].TryResize(random() % 2000, kLimit);
    uint64_t held = 0;
    for (const Charge& charge : charges) held += charge.size();
    ASSERT_LE(held, shares.total() * 7 / 8);
    ASSERT_TRUE(shares.Open("newcomer").TryResize(5000, kLimit));
  }
  EXPECT_GT(refusals, 1000);
  charges.clear();
  EXPECT_TRUE(shares.Open("0").TryResize(99'999, kLimit));
}

TEST(FairSharesTest, AWaiterIsServedBeforeWhoeverMadeRoomComesBack) {
  constexpr FairShares::Limit kLimit = {1.0};
  FairShares shares(100);
  Charge first = shares.Open("a"), second = shares.Open("a");
  ASSERT_TRUE(first.TryResize(40, kLimit));
  absl::Notification waiting;
  std::jthread waiter([&] {
    EXPECT_TRUE(second.Resize(40, kLimit, [&] {
      if (!waiting.HasBeenNotified()) waiting.Notify();
      return false;
    }));
  });
  waiting.WaitForNotification();
  first.Shrink(0);
  EXPECT_FALSE(first.Resize(40, kLimit, [] { return true; }));
}

TEST(PerUserSemaphoreTest, AUserWaitsOnlyForTheirOwnThreads) {
  PerUserSemaphore semaphore(2);
  std::atomic<int> arrived = 0, working = 0, most = 0;
  const PerUserSemaphore::Slot one = semaphore.Acquire("bob"), two = semaphore.Acquire("bob");
  std::vector<std::jthread> threads;
  while (threads.size() < 8) {
    threads.emplace_back([&] {
      ++arrived;
      const PerUserSemaphore::Slot slot = semaphore.Acquire("alice");
      if (const int now = ++working; now > 1) most = std::max<int>(most, now);
      // The first two keep their slots until all the others have asked for one.
      while (arrived < 8 || most == 0) std::this_thread::yield();
      --working;
    });
  }
  threads.clear();
  EXPECT_EQ(most, 2);
}

TEST(ConnectionAdmitterTest, ASlowLookupOfANameHoldsUpNoConnection) {
  FairShares descriptors(8);
  absl::Notification answered;
  absl::BlockingCounter served(6);
  const net::ConnectionAdmitter::Service service = {.serve =
                                                        [&](net::AcceptedConnection accepted) {
                                                          EXPECT_EQ(accepted.peer.caller.name,
                                                                    "alice");
                                                          served.DecrementCount();
                                                        },
                                                    .refusal = "full"};
  net::ConnectionAdmitter admitter(&descriptors, [&](uid_t) {
    answered.WaitForNotification();
    return "alice";
  });
  std::deque<Descriptor> clients;
  while (clients.size() < 7) {
    int ends[2];
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    clients.emplace_back(ends[0]);
    admitter.Admit(&service, Descriptor(ends[1]));
  }
  char reply[8] = {};
  ASSERT_EQ(read(clients.back().get(), reply, sizeof(reply)), 4);
  answered.Notify();
  served.Wait();
}

}  // namespace
}  // namespace kerncache::cache
