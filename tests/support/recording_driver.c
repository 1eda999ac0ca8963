// Stands in for libcuda.so.1. It computes nothing, and keeps what the latest launch was given.

#include <stdint.h>
#include <string.h>

int launches, modules, launch_result, capturing;
uint32_t grid;
unsigned char argument[576];

int cuCtxGetCurrent(void** context) { return *context = &launches, 0; }
int cuStreamIsCapturing(void* stream, int* status) { return *status = capturing, 0; }
int cuModuleLoadData(void** module, const void* cubin) { return ++modules, *module = &modules, 0; }
int cuModuleGetFunction(void** function, void* module, const char* name) {
  return *function = module, 0;
}
int cuFuncSetAttribute(void* function, int attribute, int value) { return 0; }

// Writes the address, and then the second size and the second side of the box.
int cuTensorMapEncodeTiled(uint64_t* map, int type, int rank, uint64_t address,
                           const uint64_t* sizes, const uint64_t* strides, const uint32_t* box) {
  map[0] = address, map[1] = sizes[1], map[2] = box[1];
  return 0;
}

int cuLaunchKernelEx(const uint32_t* config, void* function, void** parameters, void** extra) {
  ++launches;
  grid = config[0];
  memcpy(argument, parameters[0], sizeof(argument));
  return launch_result;
}
