// The few parts of the CUDA driver's API that a launch takes, so that no toolkit is needed.

#ifndef KERNCACHE_KERNELS_LAUNCH_DRIVER_H_
#define KERNCACHE_KERNELS_LAUNCH_DRIVER_H_

#include <cstdint>
#include <memory>
#include <string>

// Passes on a status code that is not 0.
#define KC_TRY(call)                          \
  do {                                        \
    if (const int code = (call)) return code; \
  } while (false)

namespace kerncache::launch {

enum StatusCode {
  kInvalidArgument = 3,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
};

// Sets the thread's last error, and returns `code`.
int Fail(StatusCode code, std::string message);
const std::string& LastError();

// Calling it returns a status code: UNAVAILABLE for "not ready". The arguments must have the
// driver's own types.
class DriverFunction {
 public:
  explicit DriverFunction(const char* name);

  bool exists() const { return address_ != nullptr; }

  template <typename... Arguments>
  int operator()(Arguments... arguments) const {
    if (!exists()) return FailAsMissing();
    const int result = reinterpret_cast<int (*)(Arguments...)>(address_)(arguments...);
    return result == 0 ? 0 : FailWith(result);
  }

 private:
  int FailAsMissing() const;
  int FailWith(int result) const;

  const char* name_;
  void* address_;
};

struct Driver {
  DriverFunction init{"cuInit"};
  DriverFunction get_device{"cuDeviceGet"};
  DriverFunction retain_primary_context{"cuDevicePrimaryCtxRetain"};
  DriverFunction get_context{"cuCtxGetCurrent"};
  DriverFunction get_context_device{"cuCtxGetDevice"};
  DriverFunction get_context_id{"cuCtxGetId"};
  DriverFunction push_context{"cuCtxPushCurrent_v2"};
  DriverFunction pop_context{"cuCtxPopCurrent_v2"};
  DriverFunction get_capture{"cuStreamGetCaptureInfo_v2"};
  DriverFunction get_green_context{"cuStreamGetGreenCtx"};
  DriverFunction exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
  DriverFunction load_module{"cuModuleLoadData"};
  DriverFunction unload_module{"cuModuleUnload"};
  DriverFunction get_function{"cuModuleGetFunction"};
  DriverFunction get_global{"cuModuleGetGlobal_v2"};
  DriverFunction set_attribute{"cuFuncSetAttribute"};
  DriverFunction encode_tiled{"cuTensorMapEncodeTiled"};
  DriverFunction encode_im2col{"cuTensorMapEncodeIm2col"};
  DriverFunction launch{"cuLaunchKernelEx"};
  DriverFunction create_event{"cuEventCreate"};
  DriverFunction record_event{"cuEventRecord"};
  DriverFunction record_context_event{"cuCtxRecordEvent"};
  DriverFunction query_event{"cuEventQuery"};
  DriverFunction elapsed_time{"cuEventElapsedTime"};
  DriverFunction destroy_event{"cuEventDestroy_v2"};
};

const Driver& Cuda();

inline constexpr int kMaxDevices = 128;

struct Capture {
  bool active;  // Also if that cannot be found out.
  uint64_t id;
};

Capture CaptureOf(void* stream);

// Holds null if it cannot be made, which shows when it is recorded.
using Event = std::shared_ptr<void>;
Event NewEvent();

// While it lives, a context of the device is current, as interface.h describes.
class ContextGuard {
 public:
  explicit ContextGuard(int device) : status_(Enter(device)) {}
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard();

  int status() const { return status_; }

  // False if the stream's kernels may get only some of the multiprocessors, as in a green context.
  bool HasWholeGpu(void* stream) const;

 private:
  int Enter(int device);

  bool pushed_ = false, is_primary_ = false;
  const int status_;
};

// While it lives, the thread's calls cannot ruin another thread's capture of a graph.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() { Cuda().exchange_capture_mode(&mode_); }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;
  ~RelaxedCaptureMode() { Cuda().exchange_capture_mode(&mode_); }

 private:
  int mode_ = 2;
};

}  // namespace kerncache::launch

#endif  // KERNCACHE_KERNELS_LAUNCH_DRIVER_H_
