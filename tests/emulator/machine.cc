#include "tests/emulator/machine.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <utility>

#include "fmt/core.h"

namespace kerncache::emulator {
namespace {

constexpr size_t kStackSize = 64 << 10;

struct Barrier {
  int arrived = 0;
  unsigned generation = 0;
};

// It fits the 8 bytes that the real one has in shared memory.
struct Mbarrier {
  int32_t bytes;
  int16_t pending;
  uint16_t arrivals : 15, phase : 1;
};

struct Warp {
  Barrier barrier;
  std::array<unsigned, 32> values;
};

struct alignas(128) Line {
  char bytes[128];
};

struct Block {
  std::vector<Line> shared;
  std::array<Barrier, 16> named;
  std::array<Warp, 32> warps;
  unsigned living;
};

struct Thread {
  Place place;
  ucontext_t context;
  std::function<bool()> may_go_on;
  bool ended = false;
  std::vector<Work> copies;
  WorkGroups stores, wgmmas;
};

struct Cluster {
  Grid grid;
  std::vector<Block> blocks;
  std::vector<Thread> threads;
  Barrier barrier;
  std::vector<Work> deferred;
  ucontext_t scheduler;
};

Cluster* cluster = nullptr;
Thread* running = nullptr;
std::minstd_rand generator;

Block& OwnBlock() { return cluster->blocks[Here().rank]; }
Warp& OwnWarp() { return OwnBlock().warps[Here().thread / 32]; }

void WaitUntil(std::function<bool()> condition) {
  if (condition()) return;
  running->may_go_on = std::move(condition);
  swapcontext(&running->context, &cluster->scheduler);
}

void Arrive(Barrier& barrier, int threads, bool wait) {
  const unsigned generation = barrier.generation;
  if (++barrier.arrived == threads) barrier = {.generation = generation + 1};
  if (wait) WaitUntil([&barrier, generation] { return barrier.generation != generation; });
}

Mbarrier& MbarrierAt(unsigned rank, unsigned address) {
  return *static_cast<Mbarrier*>(SharedAt(rank, address));
}

void ThreadMain() {
  cluster->grid.kernel(cluster->grid.argument);
  Check(running->stores.idle() && running->wgmmas.idle(), "a thread left with work under way");
  running->ended = true;
  --OwnBlock().living;
}

void StartThreads(unsigned first_block) {
  static std::vector<std::unique_ptr<char[]>> stacks;
  const Grid& grid = cluster->grid;
  for (Block& block : cluster->blocks) {
    Line poison;
    std::ranges::fill(poison.bytes, '\xff');  // A NaN in every type.
    block.shared.assign((kSharedStart + grid.shared_memory) / sizeof(Line) + 1, poison);
    block.living = grid.threads;
  }
  for (unsigned i = 0; i < cluster->threads.size(); ++i) {
    if (stacks.size() == i) stacks.push_back(std::make_unique_for_overwrite<char[]>(kStackSize));
    Thread& thread = cluster->threads[i];
    const unsigned rank = i / grid.threads;
    thread.place = {i % grid.threads, first_block + rank, rank, grid.threads, grid.blocks};
    getcontext(&thread.context);
    thread.context.uc_stack = {.ss_sp = stacks[i].get(), .ss_size = kStackSize};
    thread.context.uc_link = &cluster->scheduler;
    makecontext(&thread.context, ThreadMain, 0);
  }
}

// Lets a warp run until it waits for another. Returns whether it could at all.
bool RunWarp(size_t warp) {
  const size_t size = std::min(32U, cluster->grid.threads);
  bool ran = false;
  for (bool again = true; std::exchange(again, false);) {
    for (size_t i = 0, first = generator(); i < size; ++i) {
      running = &cluster->threads[warp * size + (first + i) % size];
      if (running->ended || (running->may_go_on && !running->may_go_on())) continue;
      swapcontext(&cluster->scheduler, &running->context);
      ran = again = true;
    }
  }
  return ran;
}

void RunCluster() {
  std::vector<size_t> warps((cluster->threads.size() + 31) / 32);
  std::iota(warps.begin(), warps.end(), 0);
  std::vector<Work>& deferred = cluster->deferred;
  while (true) {
    std::ranges::shuffle(warps, generator);
    if (std::ranges::any_of(warps, RunWarp)) continue;
    if (deferred.empty()) break;
    std::swap(deferred[generator() % deferred.size()], deferred.back());
    deferred.back()();
    deferred.pop_back();
  }
  Check(std::ranges::all_of(cluster->threads, &Thread::ended), "the kernel is in a deadlock");
}

}  // namespace

void Run(const Grid& grid) {
  Check(grid.blocks % grid.cluster == 0, "the clusters do not divide the grid");
  for (unsigned first = 0; first < grid.blocks; first += grid.cluster) {
    Cluster next = {grid, std::vector<Block>(grid.cluster),
                    std::vector<Thread>(size_t{grid.cluster} * grid.threads)};
    cluster = &next;
    StartThreads(first);
    RunCluster();
    cluster = nullptr;
  }
}

void Check(bool condition, std::string_view fault) {
  if (condition) return;
  fmt::print(stderr, "emulator: {}\n", fault);
  std::abort();
}

void Defer(Work work) {
  generator() % 2 == 0 ? work() : cluster->deferred.push_back(std::move(work));
}

void WorkGroups::Commit() { committed_.push_back(std::exchange(open_, {})); }

void WorkGroups::Await(size_t pending) {
  for (; committed_.size() > pending; committed_.pop_front()) {
    for (const Work& work : committed_.front()) work();
  }
}

bool WorkGroups::idle() const {
  return open_.empty() && std::ranges::all_of(committed_, &std::vector<Work>::empty);
}

WorkGroups& Stores() { return running->stores; }
WorkGroups& Wgmmas() { return running->wgmmas; }

const Place& Here() { return running->place; }

void* SharedAt(unsigned rank, unsigned address) {
  Check(rank < cluster->blocks.size() && cluster->blocks[rank].living > 0,
        "an access to the shared memory of a block that is not there");
  Check(address - kSharedStart < cluster->grid.shared_memory, "an access past shared memory");
  return &cluster->blocks[rank].shared[address / sizeof(Line)].bytes[address % sizeof(Line)];
}

void SyncWarp() { Arrive(OwnWarp().barrier, 32, /*wait=*/true); }

unsigned Shuffle(unsigned value, unsigned lane) {
  OwnWarp().values[Here().thread % 32] = value;
  SyncWarp();
  value = OwnWarp().values[lane];
  SyncWarp();
  return value;
}

void ArriveAtNamedBarrier(int id, int threads, bool wait) {
  Arrive(OwnBlock().named.at(id), threads, wait);
}

void SyncWholeCluster() { Arrive(cluster->barrier, cluster->threads.size(), /*wait=*/true); }

void InitMbarrier(unsigned barrier, int arrivals) {
  MbarrierAt(Here().rank, barrier) = {.pending = static_cast<int16_t>(arrivals),
                                      .arrivals = static_cast<uint16_t>(arrivals)};
}

void UpdateMbarrier(unsigned rank, unsigned barrier, int arrivals, int bytes) {
  Mbarrier& state = MbarrierAt(rank, barrier);
  state.pending += arrivals;
  state.bytes += bytes;
  Check(state.pending >= 0, "an mbarrier had too many arrivals");
  if (state.pending > 0 || state.bytes != 0) return;
  state.pending = state.arrivals;
  state.phase ^= 1;
}

void AwaitMbarrier(unsigned barrier, unsigned parity) {
  WaitUntil([&state = MbarrierAt(Here().rank, barrier), parity] { return state.phase != parity; });
}

void StartCopy(unsigned target, const float* source) {
  running->copies.emplace_back(
      [=, rank = Here().rank] { *static_cast<float*>(SharedAt(rank, target)) = *source; });
}

void ArriveAfterCopies(unsigned barrier) {
  Defer([barrier, rank = Here().rank, copies = std::exchange(running->copies, {})] {
    for (const Work& copy : copies) copy();
    UpdateMbarrier(rank, barrier, -1, 0);
  });
}

}  // namespace kerncache::emulator
