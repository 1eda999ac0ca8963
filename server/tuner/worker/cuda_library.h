// NVIDIA's libraries, loaded at run time so that one build serves CUDA 12 and 13.

#ifndef KERNCACHE_SERVER_TUNER_WORKER_CUDA_LIBRARY_H_
#define KERNCACHE_SERVER_TUNER_WORKER_CUDA_LIBRARY_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

// A pointer to a function of a CudaLibrary: KC_FUNCTION(nvrtc, nvrtcVersion)(&major, &minor).
#define KC_FUNCTION(library, function) \
  reinterpret_cast<decltype(&function)>((library).Find(#function))

namespace kerncache::tuner {

// The first copy of a library that is no newer than the driver, by major version. It is sought
//
//   1. in the directories of $KERNCACHE_CUDA_PATH, and the nvidia-* wheels installed in them,
//   2. in the Python environment whose bin/ holds this program,
//   3. by the dynamic loader, and in the usual places of a toolkit.
//
// It is never unloaded. Thread-safe.
class CudaLibrary {
 public:
  // `name` is "nvrtc" for libnvrtc.so.13. `wheel` is "cuda-nvrtc" for nvidia-cuda-nvrtc-cu12.
  // `major` is for a library whose versions are not CUDA's.
  CudaLibrary(std::string_view name, std::string_view wheel, int major = 0);

  // FAILED_PRECONDITION, with a remedy, if no copy could be loaded.
  const absl::Status& status() const { return status_; }

  // Needs an OK status. Ends the process, with a message, if the library lacks the function.
  void* Find(const char* function) const;

 private:
  void* handle_ = nullptr;
  absl::Status status_;
};

// FAILED_PRECONDITION unless `expected` is empty or `loaded`. What is made with a library is stored
// under the version that the daemon found at its start, and `pip install` may since have replaced
// it.
absl::Status CheckVersion(std::string_view library, const std::string& loaded,
                          const std::string& expected);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_WORKER_CUDA_LIBRARY_H_
