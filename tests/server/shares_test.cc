#include "server/cache/shares.h"

#include <sys/socket.h>

#include <deque>
#include <random>
#include <thread>

#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/notification.h"
#include "gtest/gtest.h"
#include "server/cache/turns.h"
#include "server/net/reception.h"

namespace kerncache::cache {
namespace {

TEST(SharesTest, RandomChargesStayWithinTheTotalAndLeaveRoomForANewcomer) {
  constexpr Shares::Limit kLimit = {1.0};
  Shares shares(100'000);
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

TEST(SharesTest, AWaiterIsServedBeforeWhoeverMadeRoomComesBack) {
  constexpr Shares::Limit kLimit = {1.0};
  Shares shares(100);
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

TEST(TurnsTest, AUserWaitsOnlyForTheirOwnThreads) {
  Turns turns(2);
  std::atomic<int> working = 0, most = 0;
  const Turns::Turn one = turns.Take("bob"), two = turns.Take("bob");
  std::vector<std::jthread> threads;
  while (threads.size() < 8) {
    threads.emplace_back([&] {
      const Turns::Turn turn = turns.Take("alice");
      most = std::max<int>(most, ++working);
      absl::SleepFor(absl::Milliseconds(5));
      --working;
    });
  }
  threads.clear();
  EXPECT_LE(most, 2);
}

TEST(ReceptionTest, ASlowLookupOfANameHoldsUpNoConnection) {
  Shares descriptors(8);
  absl::Notification answered;
  absl::BlockingCounter served(6);
  const net::Reception::Service service = {.serve =
                                               [&](net::Guest guest) {
                                                 EXPECT_EQ(guest.peer.caller.name, "alice");
                                                 served.DecrementCount();
                                               },
                                           .refusal = "full"};
  net::Reception reception(&descriptors, [&](uid_t) {
    answered.WaitForNotification();
    return "alice";
  });
  std::deque<Descriptor> clients;
  while (clients.size() < 7) {
    int ends[2];
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    clients.emplace_back(ends[0]);
    reception.Receive(&service, Descriptor(ends[1]));
  }
  char reply[8] = {};
  ASSERT_EQ(read(clients.back().get(), reply, sizeof(reply)), 4);
  answered.Notify();
  served.Wait();
}

}  // namespace
}  // namespace kerncache::cache
