// Turning the samples of a race into one time for each entrant.

#ifndef KERNCACHE_SERVER_TUNER_ROUNDS_H_
#define KERNCACHE_SERVER_TUNER_ROUNDS_H_

#include <vector>

namespace kerncache::tuner {

// A positive time for each entrant.
using Round = std::vector<double>;

// At its power limit a GPU's clock moves in steps of a tenth, so entrants are compared within each
// round: the result is their typical share of a typical round. There must be at least one.
Round TypicalRound(const std::vector<Round>& rounds);

struct SharedRound {
  Round times;
  bool in_doubt;
};

// The same for samples of which other processes' turns on the GPU may have stretched any. No sample
// longer than one `turn` of ours is whole, so it is in doubt if even the fastest entrant's are, or
// if most samples of an entrant that fits in a turn are stretched.
SharedRound TypicalSharedRound(std::vector<Round> rounds, double turn);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_ROUNDS_H_
