// NVML comes with the driver. Not every toolkit has its header, so this declares what it needs.

#include "server/tuner/worker/neighbors.h"

#include <dlfcn.h>
#include <unistd.h>

#include "absl/time/clock.h"
#include "fmt/core.h"
#include "server/tuner/memory.h"

namespace kerncache::tuner {
namespace {

constexpr int kNvmlNotFound = 13;
constexpr int kNvmlInsufficientSize = 7;

struct NvmlMemory {
  unsigned version = sizeof(NvmlMemory) | 2U << 24;
  unsigned long long total = 0, reserved = 0, free = 0, used = 0;
};

template <typename... Arguments>
int CallNvml(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) return kNvmlNotFound;
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

}  // namespace

Neighbors FindNeighbors(const std::string& pci_bus_id, bool is_open, uint64_t own_buffers) {
  static const bool started = CallNvml("nvmlInit_v2") == 0;
  void* device = nullptr;
  NvmlMemory memory;
  unsigned processes = 0;
  if (!started || CallNvml("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str(), &device) != 0 ||
      CallNvml("nvmlDeviceGetMemoryInfo_v2", device, &memory) != 0) {
    return {};
  }
  const int listed =
      CallNvml("nvmlDeviceGetComputeRunningProcesses_v3", device, &processes, nullptr);
  if (listed != 0 && listed != kNvmlInsufficientSize) return {};
  // From within a container, the processes of others may show only by their memory.
  return {.present = processes > unsigned{is_open} || memory.used > own_buffers + kSmallMemory,
          .nearly_full = memory.free < 2 * kSmallMemory};
}

std::jthread YieldToNeighbors(const std::string& pci_bus_id, uint64_t own_buffers) {
  return std::jthread([=](const std::stop_token& stop) {
    for (; !stop.stop_requested(); absl::SleepFor(absl::Milliseconds(5))) {
      if (FindNeighbors(pci_bus_id, /*is_open=*/true, own_buffers).present) {
        fmt::print(stderr, "another process has begun to use the GPU\n");
        _exit(0);
      }
    }
  });
}

}  // namespace kerncache::tuner
