#ifndef KERNCACHE_KERNELS_DEVICE_H_
#define KERNCACHE_KERNELS_DEVICE_H_

namespace kerncache {

// What plans and the cost model need to know of a GPU model.
struct Device {
  // Programmatic dependent launch: a kernel can start while the one before it still runs.
  bool supports_pdl() const { return capability >= 90; }

  int capability = 0;  // 90 for sm_90.
  int multiprocessors = 0;
  int shared_memory = 0;  // The most that one block may ask for.
  double bytes_per_microsecond = 0;
};

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_DEVICE_H_
