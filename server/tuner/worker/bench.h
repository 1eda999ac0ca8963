#ifndef KERNCACHE_SERVER_TUNER_WORKER_BENCH_H_
#define KERNCACHE_SERVER_TUNER_WORKER_BENCH_H_

#include <cuda.h>

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kerncache/launcher.h"
#include "server/tuner/rounds.h"
#include "server/tuner/worker.pb.h"
#include "server/tuner/worker/cublas.h"
#include "server/tuner/worker/cudnn.h"
#include "server/tuner/worker/harness.h"

namespace kerncache::tuner {

// Times plans, and cuBLAS or cuDNN, on one problem. A sample is one replay of a CUDA graph of
// back-to-back launches, which take turns with the harness's sets of buffers. Not thread-safe.
class Bench {
 public:
  // `cublas` and `timer` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Bench>> Create(const worker::Prepare& request,
                                                       cublasLtHandle_t cublas, Timer& timer);

  // The GPU memory that it has allocated.
  size_t size() const { return harness_->size() + (cudnn_ ? cudnn_->workspace_size() : 0); }

  // As worker.proto describes them.
  absl::StatusOr<double> Measure(const worker::Measure& request);
  absl::Status Benchmark(const worker::Race& request, worker::Response& response);

 private:
  using Graph = std::shared_ptr<CUgraphExec_st>;

  struct LoadedPlan {
    Launcher launcher;
    Graph graph;
    double microseconds;
  };

  explicit Bench(Timer& timer) : timer_(timer), stream_(timer.stream()) {}

  absl::Status CaptureBaseline(const Gemm& gemm, cublasLtHandle_t cublas, bool is_small);

  absl::StatusOr<Graph> Capture(absl::FunctionRef<absl::Status(const LaunchBuffers&)> launch);

  // Returns the microseconds of one launch for each graph, beside `held` multiprocessors.
  absl::StatusOr<SharedRound> TimeAlternately(std::span<const Graph> graphs, int rounds,
                                              int held = 0);

  // These return the microseconds of each replay: on a GPU that is ours alone, and on any.
  absl::StatusOr<std::vector<double>> TimeBackToBack(std::span<const Graph> graphs,
                                                     std::span<const size_t> order);
  absl::StatusOr<std::vector<double>> TimeOneByOne(std::span<const Graph> graphs,
                                                   std::span<const size_t> order, int held);

  Timer& timer_;
  const CUstream stream_;
  std::unique_ptr<Harness> harness_;
  int launches_ = 1;  // In each graph.
  std::unique_ptr<CublasGemm> cublas_;
  std::unique_ptr<CudnnWeightGrad> cudnn_;
  Graph baseline_;
  std::map<std::string, LoadedPlan> loaded_plans_;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_WORKER_BENCH_H_
