#include "server/tuner/rounds.h"

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace kerncache::tuner {
namespace {

using ::testing::DoubleEq;
using ::testing::ElementsAre;

TEST(Rounds, AStepInTheClockFavorsNobody) {
  for (int step = 0; step < 24; ++step) {
    std::vector<Round> rounds(12, {100, 102});
    for (int time_slice = step; time_slice < 24; ++time_slice)
      rounds[time_slice / 2][time_slice % 2] *= 1.15;
    const Round typical = TypicalRound(rounds);
    EXPECT_NEAR(typical[1] / typical[0], 1.02, 1e-9) << step;
  }
}

TEST(Rounds, ADisturbedSampleIsLeftOut) {
  EXPECT_THAT(TypicalRound({{900}, {10}}), ElementsAre(DoubleEq(10)));
  EXPECT_THAT(TypicalRound({{10, 30}, {900, 30}, {10, 30}, {10, 30}}),
              ElementsAre(DoubleEq(10), DoubleEq(30)));
}

TEST(Rounds, OnASharedGpuStretchedSamplesAreLeftOut) {
  constexpr double kTimeSlice = 2000;
  std::vector<Round> rounds(12, {250, 260, 5000});
  for (int i = 0; i < 5; ++i) rounds[i][0] = rounds[11 - i][1] = 2400;
  const SharedRound benchmark = TypicalSharedRound(rounds, kTimeSlice);
  EXPECT_THAT(benchmark.times, ElementsAre(DoubleEq(250), DoubleEq(260), DoubleEq(5000)));
  EXPECT_FALSE(benchmark.in_doubt);

  rounds[5][0] = rounds[6][0] = 2400;
  EXPECT_TRUE(TypicalSharedRound(rounds, kTimeSlice).in_doubt);
  EXPECT_TRUE(TypicalSharedRound(std::vector<Round>(12, {4400, 5000}), kTimeSlice).in_doubt);
}

}  // namespace
}  // namespace kerncache::tuner
