// The driver's API, as far as kerncache uses it. All work is done before its call returns.

#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "fmt/core.h"
#include "tests/emulator/machine.h"

// Between two events pass these microseconds if anything was launched, and else 10, as if for a
// baseline's kernel. Tests may change it.
float emulated_launch_time = 5;

namespace {

constexpr size_t kMemorySize = size_t{8} << 30;
constexpr int kSharedMemorySize = 232'448;

std::mutex launch_mutex;
bool capturing = false, launched = false;
double clock_microseconds = 0;
std::map<CUdeviceptr, std::span<char>> mappings;

template <typename T, typename Value>
CUresult Give(T* target, Value value) {
  *target = value;
  return CUDA_SUCCESS;
}

template <typename T = char>
T* Host(CUdeviceptr address) {
  return reinterpret_cast<T*>(address);
}

CUresult Launch(CUfunction function, kerncache::emulator::Grid grid) {
  if (grid.blocks == 0 || grid.shared_memory > kSharedMemorySize) return CUDA_ERROR_INVALID_VALUE;
  const std::lock_guard lock(launch_mutex);
  grid.kernel = reinterpret_cast<decltype(grid.kernel)>(function);
  if (!capturing) Run(grid);
  return Give(&launched, true);
}

}  // namespace

// Functions that have nothing to do, and ignore their arguments. The names are NVIDIA's, which
// cuda.h declares with other types.
#define RETURNS(name, value)                  \
  extern "C" int Stub##name() __asm__(#name); \
  int Stub##name() { return value; }

RETURNS(cuInit, 0)
RETURNS(cuCtxSetCurrent, 0)
RETURNS(cuCtxPushCurrent_v2, 0)
RETURNS(cuCtxPopCurrent_v2, 0)
RETURNS(cuCtxSynchronize, 0)
RETURNS(cuCtxSetLimit, 0)
RETURNS(cuCtxGetId, 0)
RETURNS(cuEventQuery, 0)
RETURNS(cuDeviceGetUuid_v2, 0)
RETURNS(cuStreamSynchronize, 0)
RETURNS(cuFuncSetAttribute, 0)
RETURNS(cuModuleUnload, 0)
RETURNS(cuGraphDestroy, 0)
RETURNS(cuGraphExecDestroy, 0)
RETURNS(cuThreadExchangeStreamCaptureMode, 0)
RETURNS(cuTensorMapEncodeIm2col, CUDA_ERROR_NOT_SUPPORTED)
RETURNS(cublasLtGetVersion, 1)
RETURNS(cublasLtCreate, 0)
RETURNS(cublasLtMatrixLayoutCreate, 0)
RETURNS(cublasLtMatrixLayoutSetAttribute, 0)
RETURNS(cublasLtMatrixLayoutDestroy, 0)
RETURNS(cublasLtMatmulDescCreate, 0)
RETURNS(cublasLtMatmulDescSetAttribute, 0)
RETURNS(cublasLtMatmulDescDestroy, 0)
RETURNS(cublasLtMatmulPreferenceCreate, 0)
RETURNS(cublasLtMatmulPreferenceSetAttribute, 0)
RETURNS(cublasLtMatmulPreferenceDestroy, 0)
RETURNS(cublasLtMatmulAlgoGetHeuristic, 0)

CUresult cuGetErrorString(CUresult, const char** text) {
  return Give(text, "the emulator refuses");
}
CUresult cuDriverGetVersion(int* version) { return Give(version, 12000); }
CUresult cuDeviceGetCount(int* count) { return Give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int) { return Give(device, 0); }
CUresult cuCtxGetDevice(CUdevice* device) { return Give(device, 0); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return Give(bytes, kMemorySize); }
CUresult cuMemGetInfo(size_t* free, size_t* total) { return Give(free, *total = kMemorySize); }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return Give(stream, nullptr); }
CUresult cuCtxGetCurrent(CUcontext* context) { return Give(context, Host<CUctx_st>(1)); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return cuCtxGetCurrent(context); }

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::strncpy(name, "Emulated H100", size);
  return CUDA_SUCCESS;
}

// With few multiprocessors, each block takes several tiles. With slow memory, the daemon is
// patient.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 4},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, kSharedMemorySize},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 10},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 8}};
  return Give(value, values[attribute]);
}

// An allocation ends within 16 bytes of pages that cannot be touched.
CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  constexpr size_t kGuard = 1 << 20;
  const size_t usable = (size / kGuard + 1) * kGuard;
  auto* start = static_cast<char*>(
      mmap(nullptr, usable + kGuard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (mprotect(start, usable, PROT_READ | PROT_WRITE) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = reinterpret_cast<CUdeviceptr>(start + usable - size) / 16 * 16;
  return Give(&mappings[*address], std::span(start, usable + kGuard));
}

CUresult cuMemFree(CUdeviceptr address) {
  if (const auto node = mappings.extract(address))
    munmap(node.mapped().data(), node.mapped().size());
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void* source, size_t size) {
  std::memcpy(Host(target), source, size);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* target, CUdeviceptr source, size_t size) {
  std::memcpy(target, Host(source), size);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8(CUdeviceptr target, unsigned char value, size_t count) {
  std::memset(Host(target), value, count);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, size_t count, CUstream) {
  std::fill_n(Host<unsigned>(target), count, value);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t size, CUstream) {
  return cuMemcpyHtoD(target, source, size);
}
CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t size, CUstream) {
  return cuMemcpyDtoH(target, source, size);
}
CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t count, CUstream) {
  return cuMemsetD8(target, value, count);
}

// The file stays open, since the loader would take another with its number for this one.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  static std::map<std::string, void*> loaded;
  const auto& header = *static_cast<const ElfW(Ehdr)*>(image);
  const size_t size = header.e_shoff + size_t{header.e_shnum} * header.e_shentsize;
  const std::lock_guard lock(launch_mutex);
  void*& library = loaded[std::string(static_cast<const char*>(image), size)];
  if (library == nullptr) {
    Dl_info self;
    dladdr(&emulated_launch_time, &self);
    dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);  // For the functions of isa.h.
    const int file = memfd_create("kernel", MFD_CLOEXEC);
    if (write(file, image, size) < 0) return CUDA_ERROR_OUT_OF_MEMORY;
    library = dlopen(fmt::format("/proc/self/fd/{}", file).c_str(), RTLD_NOW);
  }
  return library ? Give(module, static_cast<CUmodule>(library)) : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = static_cast<CUfunction>(dlsym(module, name));
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr*, size_t* bytes, CUmodule module, const char* name) {
  Dl_info place;
  void* symbol = nullptr;
  const void* address = dlsym(module, name);
  if (address == nullptr) return CUDA_ERROR_NOT_FOUND;
  dladdr1(address, &place, &symbol, RTLD_DL_SYMENT);
  return Give(bytes, static_cast<const ElfW(Sym)*>(symbol)->st_size);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads,
                        unsigned, unsigned, unsigned shared_memory, CUstream, void** parameters,
                        void**) {
  return Launch(function, {nullptr, parameters[0], blocks, threads, 1, shared_memory});
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void**) {
  unsigned cluster = 1;
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      cluster = attribute.value.clusterDim.x;
  }
  return Launch(function, {nullptr, parameters[0], config->gridDimX, config->blockDimX, cluster,
                           config->sharedMemBytes});
}

CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) { return Give(&capturing, true); }
CUresult cuStreamEndCapture(CUstream, CUgraph*) { return Give(&capturing, false); }
// NOLINTNEXTLINE: newer headers have only a third version.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus* status, cuuint64_t*,
                                              CUgraph*, const CUgraphNode**, size_t*) {
  return Give(status, capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuGraphInstantiate(CUgraphExec* graph, CUgraph, unsigned long long) {
  return Give(graph, Host<CUgraphExec_st>(1));
}
CUresult cuGraphLaunch(CUgraphExec, CUstream) { return Give(&launched, true); }

struct CUevent_st {  // NOLINT: cuda.h names it.
  double microseconds;
};

CUresult cuEventCreate(CUevent* event, unsigned) { return Give(event, new CUevent_st); }

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream) {
  clock_microseconds += std::exchange(launched, false) ? emulated_launch_time : 10;
  return Give(&event->microseconds, clock_microseconds);
}

#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {  // NOLINT
  return Give(milliseconds, (end->microseconds - start->microseconds) / 1e3);
}
