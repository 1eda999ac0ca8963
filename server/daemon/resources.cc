#include "server/daemon/resources.h"

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "common/units.h"

namespace kerncache::daemon {

// The daemon may use 256 MiB beyond memory_size. 96 MiB of that are assigned here. The rest is for
// the code, RocksDB's buffers and heap fragmentation.
Resources::Resources(uint64_t memory_size)
    : store_memory(memory_size / 8 * 7 + 16 * kMiB),
      index_memory(memory_size / 2 + 16 * kMiB),
      in_flight_memory(memory_size / 8 + 80 * kMiB),
      trim_above(memory_size + 128 * kMiB) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const int files = static_cast<int>(std::min<rlim_t>(limit.rlim_cur, 1 << 20));
  store_files = std::clamp(files / 4, 20, 512);
  redis_loops = std::clamp(files / 24, 1, 256);
  // Listeners, the files that the store is writing, the bucket, and the tuner's children.
  const int others = std::clamp(files / 4, 40, 1024);
  connection_files = std::max(files - store_files - 3 * redis_loops - others, 8);
}

void Resources::TrimHeap() const {
  uint64_t mapped = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  if (resident * getpagesize() > trim_above) malloc_trim(0);
}

}  // namespace kerncache::daemon
