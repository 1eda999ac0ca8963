#include "server/tuner/laps.h"

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace kerncache::tuner {
namespace {

using ::testing::DoubleEq;
using ::testing::ElementsAre;

TEST(Laps, AStepInTheClockFavorsNobody) {
  for (int step = 0; step < 24; ++step) {
    std::vector<Lap> laps(12, {100, 102});
    for (int turn = step; turn < 24; ++turn) laps[turn / 2][turn % 2] *= 1.15;
    const Lap typical = TypicalLap(laps);
    EXPECT_NEAR(typical[1] / typical[0], 1.02, 1e-9) << step;
  }
}

TEST(Laps, ADisturbedSampleIsLeftOut) {
  EXPECT_THAT(TypicalLap({{900}, {10}}), ElementsAre(DoubleEq(10)));
  EXPECT_THAT(TypicalLap({{10, 30}, {900, 30}, {10, 30}, {10, 30}}),
              ElementsAre(DoubleEq(10), DoubleEq(30)));
}

}  // namespace
}  // namespace kerncache::tuner
