#include "server/tuner/rounds.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

namespace kerncache::tuner {
namespace {

// Of two values it keeps the smaller, since disturbances only add time.
double MeanOfMiddleHalf(std::vector<double> values) {
  std::ranges::sort(values);
  const auto first = values.begin() + values.size() / 4;
  const auto last = values.end() - (values.size() + 2) / 4;
  return std::accumulate(first, last, 0.0) / (last - first);
}

}  // namespace

Round TypicalRound(const std::vector<Round>& rounds) {
  std::vector<double> totals;
  std::vector<std::vector<double>> shares(rounds.front().size());
  for (const Round& round : rounds) {
    totals.push_back(std::accumulate(round.begin(), round.end(), 0.0));
    for (size_t i = 0; i < round.size(); ++i) shares[i].push_back(round[i] / totals.back());
  }
  Round typical(shares.size());
  std::ranges::transform(shares, typical.begin(), [&](const std::vector<double>& own) {
    return MeanOfMiddleHalf(own) * MeanOfMiddleHalf(totals);
  });
  return typical;
}

SharedRound TypicalSharedRound(std::vector<Round> rounds, double time_slice) {
  // More than the clock's swings, and less than the switch to another process and back.
  constexpr double kLongestWhole = 1.25;
  bool any_fits = false, any_stretched = false;
  for (size_t i = 0; i < rounds.front().size(); ++i) {
    std::vector<double> whole(rounds.size());
    std::ranges::transform(rounds, whole.begin(), [i](const Round& round) { return round[i]; });
    const double shortest = std::ranges::min(whole), limit = shortest * kLongestWhole;
    std::erase_if(whole, [limit](double time) { return time > limit; });
    any_fits |= shortest < time_slice;
    any_stretched |= shortest < time_slice && 2 * whole.size() < rounds.size();
    for (Round& round : rounds) {
      if (round[i] > limit) round[i] = MeanOfMiddleHalf(whole);
    }
  }
  return {TypicalRound(rounds), !any_fits || any_stretched};
}

}  // namespace kerncache::tuner
