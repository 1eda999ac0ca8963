// What an emulated kernel calls. Each function acts for the running thread, and addresses of shared
// memory are the block's own. Misuse ends the process with a message. Kernels include this, so it
// includes nothing.

#ifndef KERNCACHE_TESTS_EMULATOR_ISA_H_
#define KERNCACHE_TESTS_EMULATOR_ISA_H_

namespace kerncache::emulator {

struct Place {
  unsigned thread, block, rank;
  unsigned block_size, grid_size;
};
const Place& Here();

inline constexpr unsigned kSharedStart = 1024;
void* SharedAt(unsigned rank, unsigned address);

void SyncWarp();
unsigned Shuffle(unsigned value, unsigned lane);
void ArriveAtNamedBarrier(int id, int threads, bool wait);
void SyncWholeCluster();

void InitMbarrier(unsigned barrier, int arrivals);
// Adds to what the phase waits for.
void UpdateMbarrier(unsigned rank, unsigned barrier, int arrivals, int bytes);
void AwaitMbarrier(unsigned barrier, unsigned parity);

void StartCopy(unsigned target, const float* source);
void ArriveAfterCopies(unsigned barrier);

struct BoxAt {
  const void* map;
  int x, y, z;
};
void StartBulkCopy(unsigned target, const void* source, unsigned bytes, unsigned barrier);
void StartLoad(unsigned rank, unsigned target, const BoxAt& box, unsigned barrier);
void StartStore(unsigned source, const BoxAt& box);  // With no map, it only counts as one.
void AwaitStores(int pending);

void StartWgmma(const char* instruction, float* sums, unsigned long long a, unsigned long long b,
                bool accumulate);
void CommitWgmmaGroup();
void AwaitWgmmaGroups(int pending);

}  // namespace kerncache::emulator

#endif  // KERNCACHE_TESTS_EMULATOR_ISA_H_
