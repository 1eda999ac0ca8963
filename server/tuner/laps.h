// Turning the samples of a race into one time for each entrant.

#ifndef KERNCACHE_SERVER_TUNER_LAPS_H_
#define KERNCACHE_SERVER_TUNER_LAPS_H_

#include <vector>

namespace kerncache::tuner {

// A positive time for each entrant.
using Lap = std::vector<double>;

// At its power limit a GPU's clock moves in steps of a tenth, so entrants are compared within each
// lap: the result is their typical share of a typical lap. There must be at least one.
Lap TypicalLap(const std::vector<Lap>& laps);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_LAPS_H_
