// The C interface of the library that launches plans: for the tuner, the C++ and Python launchers,
// kerncache.torch and --gemms. gemm/_native.py declares the same for Python. All of it is
// thread-safe. A function that returns an int returns a canonical status code, and after a failure
// kerncache_last_error() has the message.

#ifndef KERNCACHE_KERNELS_LAUNCH_INTERFACE_H_
#define KERNCACHE_KERNELS_LAUNCH_INTERFACE_H_

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

// For the calling thread.
const char* kerncache_last_error();

// Plans. A `device` is CUDA's number: its primary context is used, unless another of its contexts
// is current. -1 means the current context.

struct KerncachePlan;

// A list of buffers is in the order of Plan.Buffer, from A on.
struct KerncacheBuffer {
  const void* data;
  size_t size;
};

// Takes a serialized v1::Plan. Returns UNIMPLEMENTED unless it is understood, apart from its
// problem, which is not read.
int kerncache_read_plan(const char* bytes, size_t size, KerncachePlan** plan);

// Unloads the kernels that no other plan has, so no launch or graph may still need them.
void kerncache_free_plan(KerncachePlan* plan);

uint64_t kerncache_workspace_size(const KerncachePlan* plan);

// The driver may wait for the kernels that are running. A launch loads what is still missing.
int kerncache_load(KerncachePlan* plan, int device);

// Queues the plan's steps. A plan for a range needs its `open_size`. Buffers that are too small,
// misaligned or overlapping are INVALID_ARGUMENT, and nothing is launched.
int kerncache_launch(KerncachePlan* plan, int device, int64_t open_size,
                     const KerncacheBuffer* buffers, size_t count, void* stream);

// What is eligible: PyTorch's operands and switches, as the GEMM that they stand for.

enum KerncacheOperation { kMatmul, kConvWeightGrad, kGroupsOfM, kGroupsOfK };

// As PyTorch has them for the call's operation and type.
enum KerncacheSwitch {
  kDeterministicOnly = 1,
  kAllowTf32 = 2,
  kAllowReducedPrecisionReduction = 4,
  // Another way to compute has been asked for: accumulation in FP16, no splitting of k, an FP32
  // mode other than strict and TF32, or convolutions without cuDNN.
  kOtherArithmetic = 8,
};

struct KerncacheTensor {
  const void* data;
  int64_t type;  // A Problem.DataType. 0 for others, and unless it is plain numbers on A's GPU.
  int64_t rank;
  int64_t sizes[4], strides[4];
};

struct KerncacheCall {
  int64_t operation, switches;
  const KerncacheTensor *a, *b;
  const KerncacheTensor* bias;  // Null for none.
  int64_t output_type, activation, groups;
  // For FP8. The scales are null if they have the strides that Matmul.Fp8 takes for unset.
  int64_t scaling, fast_accumulation;
  const KerncacheTensor *a_scales, *b_scales;
  // For a convolution.
  int64_t weight_sizes[4], stride[2], padding[2], dilation[2], channels_last;
};

// All that a plan assumes of its operands. gemm/_signature.py names the fields.
struct KerncacheGemm {
  int64_t owner;       // Callers with different numbers see none of each other's plans.
  int64_t open_field;  // The one that has the number of tokens, or 0.
  int64_t fields[33];
};

inline constexpr int kFieldGpuModel = 1, kFieldM = 5, kFieldK = 7;

// gemm/_dispatch/dispatcher.py words these.
enum KerncacheRefusal { kEligible, kDeterministic, kUnusualOperands, kUnusualArithmetic };

// Leaves `owner` and the GPU's model, for which each owner has its own numbers, at 0. What is
// unusual or wrong is refused, and is PyTorch's to compute, or to complain about.
KerncacheRefusal kerncache_describe(const KerncacheCall* call, KerncacheGemm* gemm);

// The process's table of plans.

struct KerncacheEntry;

enum KerncacheEntryFlag {
  kEagerOnly = 1,  // It saves only the host's time, which a CUDA graph does not spend.
  kOnTrial = 2,    // The daemon had no baseline for it, so it has yet to beat PyTorch.
  kAlways = 4,     // Also on a part of the GPU, where it is not known to win.
  kAtOnce = 8,     // No GEMM that it serves has been computed yet, so it may serve the next.
};

// Has `plan`, which must never be freed, serve the sizes from `least` to the GEMM's own along its
// open field. The narrowest range counts. A null plan leaves them to PyTorch. table.h says when it
// takes effect.
void kerncache_install(const KerncacheGemm* gemm, int64_t least, KerncachePlan* plan, int flags);

// What autograd is doing in the calling thread.
enum KerncachePhase {
  kNoGrad,
  kGradMode,  // But no operand requires a gradient.
  kRecording,
  kBackward,  // Plus the number of that pass, which grows from one to the next.
};

struct KerncacheChoice {
  KerncacheEntry* entry;  // Null if there is none.
  uint64_t workspace_size;
  int64_t wants_trial;  // PyTorch must compute the result, after a call of kerncache_try().
};

// Counts a GEMM, and says what is to compute it. `carve_out` is whether the job has set some
// multiprocessors aside.
KerncacheChoice kerncache_choose(const KerncacheGemm* gemm, int device, void* stream, int phase,
                                 int carve_out);

// Launches what was chosen, on a list of addresses that are known to fit. After a failure the entry
// is retired.
int kerncache_run(KerncacheEntry* entry, const KerncacheGemm* gemm, int device,
                  const void* const* addresses, void* stream);

// Queues the plan and `baseline`, which has PyTorch compute the same and returns whether it could,
// a few times each. Later calls of kerncache_choose() read the times, so nothing waits for the GPU.
int kerncache_try(KerncacheEntry* entry, const KerncacheGemm* gemm, int device,
                  const void* const* addresses, void* stream, bool (*baseline)(void*),
                  void* argument);

// Leaves the GEMM that the entry was just chosen for, and all later ones, to PyTorch.
void kerncache_retire(KerncacheEntry* entry, const KerncacheGemm* gemm);

struct KerncacheUsage {
  KerncacheGemm gemm;
  int64_t calls, served;
};

// Moves out up to `capacity` of the owner's counts since the last call, and returns how many.
size_t kerncache_take_usage(int64_t owner, KerncacheUsage* usage, size_t capacity);
}
#pragma GCC visibility pop

#endif  // KERNCACHE_KERNELS_LAUNCH_INTERFACE_H_
