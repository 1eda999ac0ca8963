#include "server/tuner/worker/driver.h"

#include <dlfcn.h>

#include "fmt/core.h"

namespace kerncache {
namespace {

void* Library() {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  return library;
}

}  // namespace

void* FindInDriver(const char* function) {
  return Library() == nullptr ? nullptr : dlsym(Library(), function);
}

absl::Status MissingFromDriver(const char* function) {
  return absl::FailedPreconditionError(
      Library() == nullptr ? "there is no NVIDIA driver: libcuda.so.1 cannot be loaded"
                           : fmt::format("the NVIDIA driver is too old: it lacks {}", function));
}

absl::Status DriverStatus(const char* function, CUresult result) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* text = nullptr;
  reinterpret_cast<decltype(&cuGetErrorString)>(FindInDriver("cuGetErrorString"))(result, &text);
  return {result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          fmt::format("{}: {}", function, text == nullptr ? "unknown error" : text)};
}

}  // namespace kerncache
