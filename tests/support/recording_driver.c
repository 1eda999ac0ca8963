// Stands in for libcuda.so.1. It computes nothing, and keeps what the latest launches were given.

#include <stdint.h>
#include <string.h>

int launches, modules;
// Tests set these. `capturing` is the capture's id.
int launch_result, capturing, is_busy, is_green;

// The latest first.
struct {
  uint32_t grid, block, shared_memory;
  unsigned char argument[576];
} history[4];

#define SUCCEEDS(name) \
  int name() { return 0; }

SUCCEEDS(cuInit)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuCtxGetId)
SUCCEEDS(cuCtxRecordEvent)
SUCCEEDS(cuEventCreate)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuThreadExchangeStreamCaptureMode)

int cuCtxGetCurrent(void** context) { return *context = &launches, 0; }
int cuDevicePrimaryCtxRetain(void** context, int device) { return cuCtxGetCurrent(context); }
int cuEventQuery(void* event) { return is_busy ? 600 : 0; }
int cuStreamGetGreenCtx(void* stream, void** green) { return *green = is_green ? &is_green : 0, 0; }
int cuStreamGetCaptureInfo_v2(void* stream, int* status, uint64_t* id) {
  return *status = capturing != 0, *id = capturing, 0;
}
int cuModuleLoadData(void** module, const void* cubin) { return ++modules, *module = &modules, 0; }
int cuModuleGetFunction(void** function, void* module, const char* name) {
  return *function = module, 0;
}
int cuModuleGetGlobal_v2(void* address, size_t* bytes) { return *bytes = 4 * sizeof(int), 0; }

// Writes the address, and then the second size and the second side of the box.
int cuTensorMapEncodeTiled(uint64_t* map, int type, int rank, uint64_t address,
                           const uint64_t* sizes, const uint64_t* strides, const uint32_t* box) {
  map[0] = address, map[1] = sizes[1], map[2] = box[1];
  return 0;
}

int cuLaunchKernelEx(const uint32_t* config, void* function, void** parameters, void** extra) {
  ++launches;
  memmove(history + 1, history, sizeof(history) - sizeof(history[0]));
  history[0].grid = config[0], history[0].block = config[3], history[0].shared_memory = config[6];
  memcpy(history[0].argument, parameters[0], sizeof(history[0].argument));
  return launch_result;
}
