// The few parts of the CUDA driver's API that a launch takes, so that no toolkit is needed.

#ifndef KERNCACHE_DISPATCH_DRIVER_H_
#define KERNCACHE_DISPATCH_DRIVER_H_

#include <dlfcn.h>

#include <cstdint>

namespace kerncache {

inline constexpr int kErrorInvalidContext = 201;
inline constexpr int kErrorNotFound = 500;
inline constexpr int kErrorNotReady = 600;
inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr int kMaxDynamicSharedSizeBytes = 8;
inline constexpr int kClusterDimension = 4;
inline constexpr int kProgrammaticStreamSerialization = 6;

struct LaunchAttribute {
  int id;
  alignas(8) uint32_t value[16];
};

struct LaunchConfig {
  uint32_t grid[3], block[3];
  uint32_t shared_memory;
  void* stream;
  LaunchAttribute* attributes;
  uint32_t attribute_count;
};

// Calling it returns a CUresult. The arguments must have the driver's own types.
class DriverFunction {
 public:
  explicit DriverFunction(const char* name) {
    if (void* library = dlopen("libcuda.so.1", RTLD_NOW)) address_ = dlsym(library, name);
  }

  template <typename... Arguments>
  int operator()(Arguments... arguments) const {
    if (address_ == nullptr) return kErrorNotFound;
    return reinterpret_cast<int (*)(Arguments...)>(address_)(arguments...);
  }

 private:
  void* address_ = nullptr;
};

struct Driver {
  DriverFunction get_context{"cuCtxGetCurrent"};
  DriverFunction is_capturing{"cuStreamIsCapturing"};
  DriverFunction load_module{"cuModuleLoadData"};
  DriverFunction get_function{"cuModuleGetFunction"};
  DriverFunction set_attribute{"cuFuncSetAttribute"};
  DriverFunction encode_tiled{"cuTensorMapEncodeTiled"};
  DriverFunction encode_im2col{"cuTensorMapEncodeIm2col"};
  DriverFunction launch{"cuLaunchKernelEx"};
  DriverFunction create_event{"cuEventCreate"};
  DriverFunction record_event{"cuEventRecord"};
  DriverFunction elapsed_time{"cuEventElapsedTime"};
  DriverFunction destroy_event{"cuEventDestroy_v2"};
  DriverFunction exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
};

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_DRIVER_H_
