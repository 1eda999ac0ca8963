#include "driver.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <utility>

namespace kerncache::launch {
namespace {

constexpr int kErrorOutOfMemory = 2;
constexpr int kErrorNotReady = 600;

thread_local std::string last_error;

void* DriverLibrary() {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  return library;
}

// The context that PyTorch and the CUDA runtime use. It is never released.
int GetPrimaryContext(int device, void*& context) {
  static std::array<std::atomic<void*>, kMaxDevices> retained;
  if (device >= kMaxDevices) return Fail(kInvalidArgument, "there is no such device");
  if ((context = retained[device]) != nullptr) return 0;
  int handle = 0;
  KC_TRY(Cuda().init(0U));
  KC_TRY(Cuda().get_device(&handle, device));
  KC_TRY(Cuda().retain_primary_context(&context, handle));
  retained[device] = context;
  return 0;
}

}  // namespace

int Fail(StatusCode code, std::string message) {
  last_error = std::move(message);
  return code;
}

const std::string& LastError() { return last_error; }

DriverFunction::DriverFunction(const char* name)
    : name_(name), address_(DriverLibrary() == nullptr ? nullptr : dlsym(DriverLibrary(), name)) {}

int DriverFunction::FailAsMissing() const {
  return Fail(kFailedPrecondition,
              DriverLibrary() == nullptr
                  ? "there is no NVIDIA driver: libcuda.so.1 cannot be loaded"
                  : std::string("the NVIDIA driver is too old: it lacks ") + name_);
}

int DriverFunction::FailWith(int result) const {
  static const DriverFunction describe("cuGetErrorString");
  const char* text = nullptr;
  if (describe.exists()) {
    reinterpret_cast<int (*)(int, const char**)>(describe.address_)(result, &text);
  }
  const StatusCode code = result == kErrorOutOfMemory ? kResourceExhausted
                          : result == kErrorNotReady  ? kUnavailable
                                                      : kInternal;
  return Fail(code, "CUDA error " + std::to_string(result) + " in " + name_ + ": " +
                        (text == nullptr ? "unknown error" : text));
}

const Driver& Cuda() {
  static const Driver driver;
  return driver;
}

Capture CaptureOf(void* stream) {
  int status = 0;
  uint64_t id = 0;
  const bool failed = Cuda().get_capture(stream, &status, &id, nullptr, nullptr, nullptr) != 0;
  return {.active = failed || status != 0, .id = status == 0 ? 0 : id};
}

Event NewEvent() {
  void* event = nullptr;
  return Cuda().create_event(&event, 0U) == 0 ? Event(event, Cuda().destroy_event) : nullptr;
}

int ContextGuard::Enter(int device) {
  if (device < 0) return 0;
  void *primary = nullptr, *current = nullptr;
  KC_TRY(GetPrimaryContext(device, primary));
  KC_TRY(Cuda().get_context(&current));
  if (current != primary) {
    int own = -1;
    if (current != nullptr && Cuda().get_context_device(&own) == 0 && own == device) return 0;
    KC_TRY(Cuda().push_context(primary));
    pushed_ = true;
  }
  is_primary_ = true;
  return 0;
}

ContextGuard::~ContextGuard() {
  if (pushed_) Cuda().pop_context(nullptr);
}

bool ContextGuard::HasWholeGpu(void* stream) const {
  void* green = nullptr;
  if (Cuda().get_green_context.exists()) Cuda().get_green_context(stream, &green);
  return is_primary_ && green == nullptr;
}

}  // namespace kerncache::launch
