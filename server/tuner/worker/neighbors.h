// The other processes on a GPU, as NVML sees them. It needs no context, and so takes no memory.

#ifndef KERNCACHE_SERVER_TUNER_WORKER_NEIGHBORS_H_
#define KERNCACHE_SERVER_TUNER_WORKER_NEIGHBORS_H_

#include <cstdint>
#include <string>
#include <thread>

namespace kerncache::tuner {

struct Neighbors {
  bool present = true;  // Also if NVML cannot tell.
  bool nearly_full = false;
};

// `is_open` is whether a kerncache-gpu has the GPU open, and `own_buffers` what it has allocated.
Neighbors FindNeighbors(const std::string& pci_bus_id, bool is_open, uint64_t own_buffers = 0);

// Until the result is destroyed, ends this process as soon as another one uses the GPU. A new
// process takes longer to get its context than this one takes to give its memory back.
std::jthread YieldToNeighbors(const std::string& pci_bus_id, uint64_t own_buffers);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_WORKER_NEIGHBORS_H_
