// Turns the samples of a benchmark into one time for each candidate.

#ifndef KERNCACHE_SERVER_TUNER_ROUNDS_H_
#define KERNCACHE_SERVER_TUNER_ROUNDS_H_

#include <vector>

namespace kerncache::tuner {

// A positive time for each candidate.
using Round = std::vector<double>;

// At its power limit a GPU's clock moves in steps of a tenth, so candidates are compared within
// each round: the result is each one's typical fraction of a round, times a typical round's length.
// There must be at least one round.
Round TypicalRound(const std::vector<Round>& rounds);

struct SharedRound {
  Round times;
  bool in_doubt;
};

// The same on a shared GPU, where another process may have interrupted any sample. A sample that is
// longer than our `time_slice` is always interrupted. So the result is in doubt if no candidate
// fits in a slice, or if most samples of one that does fit were interrupted.
SharedRound TypicalSharedRound(std::vector<Round> rounds, double time_slice);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_ROUNDS_H_
