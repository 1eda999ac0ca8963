// The CUDA driver, loaded at run time so that programs build and start without one.

#ifndef KERNCACHE_SERVER_TUNER_WORKER_DRIVER_H_
#define KERNCACHE_SERVER_TUNER_WORKER_DRIVER_H_

#include <cuda.h>

#include "absl/status/status.h"

// The header would ask for a second version of this function, which drivers before 12.8 lack.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);

// CUDA 12's would ask for a first version of this one, which does not tell MIG instances apart.
#undef cuDeviceGetUuid
#define cuDeviceGetUuid cuDeviceGetUuid_v2

// Calls a function of the driver and returns an absl::Status: KC_CUDA(cuInit, 0). Thread-safe.
#define KC_CUDA(function, ...) KC_CUDA_EXPANDED_(function, __VA_ARGS__)

// By now cuda.h's macros have added the version to the function's name.
#define KC_CUDA_EXPANDED_(function, ...)                                                    \
  [&] {                                                                                     \
    static const auto pointer =                                                             \
        reinterpret_cast<decltype(&function)>(::kerncache::FindInDriver(#function));        \
    return pointer == nullptr ? ::kerncache::MissingFromDriver(#function)                   \
                              : ::kerncache::DriverStatus(#function, pointer(__VA_ARGS__)); \
  }()

namespace kerncache {

void* FindInDriver(const char* function);
absl::Status MissingFromDriver(const char* function);
absl::Status DriverStatus(const char* function, CUresult result);

}  // namespace kerncache

#endif  // KERNCACHE_SERVER_TUNER_WORKER_DRIVER_H_
