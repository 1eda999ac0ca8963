#include "server/tuner/worker/bench.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "server/tuner/worker/driver.h"

namespace kerncache::tuner {
namespace {

// In microseconds.
constexpr double kSampleTime = 250;
constexpr double kRoundTime = 4000;

constexpr int kMaxLaunches = 64;

// On a shared GPU.
constexpr int64_t kSpinNanoseconds = 60'000;
constexpr double kPauseFactor = 8;  // After a sample, as a multiple of its time.

}  // namespace

absl::StatusOr<std::unique_ptr<Bench>> Bench::Create(const worker::Prepare& request,
                                                     cublasLtHandle_t cublas, Timer& timer) {
  KC_ASSIGN_OR_RETURN(const Gemm gemm, Gemm::From(request.problem()));
  std::unique_ptr<Bench> bench(new Bench(timer));
  // With a set for each launch, a kernel gains nothing by keeping its smaller operand in L2.
  const int launches =
      std::clamp<double>(kSampleTime / request.expected_microseconds(), 1, kMaxLaunches);
  KC_ASSIGN_OR_RETURN(bench->harness_, Harness::Create(gemm, request, launches, timer));
  bench->launches_ = RoundUp(launches, bench->harness_->sets());

  KC_RETURN_IF_ERROR(
      bench->CaptureBaseline(gemm, cublas, request.memory() == worker::Prepare::SMALL));
  return bench;
}

absl::Status Bench::CaptureBaseline(const Gemm& gemm, cublasLtHandle_t cublas, bool is_small) {
  cublas_ = CublasGemm::Create(cublas, gemm, harness_->Buffers(0));
  cudnn_ = CudnnWeightGrad::Create(gemm, stream_);
  if (cudnn_ != nullptr &&
      (cudnn_->workspace_size() > harness_->spare() || !cudnn_->AllocateWorkspace().ok())) {
    // An idle GPU would have room for it.
    if (is_small) return absl::ResourceExhaustedError("cuDNN's workspace does not fit");
    cudnn_.reset();
  }
  if (cublas_ == nullptr && cudnn_ == nullptr) return absl::OkStatus();
  const auto launch = [&](const LaunchBuffers& buffers) {
    KC_RETURN_IF_ERROR(cublas_ ? cublas_->Launch(buffers, stream_) : cudnn_->Launch(buffers));
    return harness_->ApplyEpilogue(buffers);
  };
  if (launch(harness_->Buffers(0)).ok()) {
    KC_ASSIGN_OR_RETURN(baseline_, Capture(launch));
  }
  return KC_CUDA(cuStreamSynchronize, stream_);
}

absl::StatusOr<double> Bench::Measure(const worker::Measure& request) {
  KC_ASSIGN_OR_RETURN(const Launcher launcher, Launcher::Load(request.plan(), request.open_size()));
  KC_RETURN_IF_ERROR(harness_->Check(launcher));
  KC_ASSIGN_OR_RETURN(const Graph graph, Capture([&](const LaunchBuffers& buffers) {
                        return launcher.Launch(buffers, stream_);
                      }));
  KC_ASSIGN_OR_RETURN(const SharedRound round, TimeAlternately({&graph, 1}, 2));
  loaded_plans_.insert_or_assign(request.name(), LoadedPlan{launcher, graph, round.times[0]});
  return round.times[0];
}

absl::Status Bench::Benchmark(const worker::Race& request, worker::Response& response) {
  std::vector<Graph> graphs;
  double round_time = 0;
  for (const std::string& name : request.names()) {
    const auto candidate = loaded_plans_.find(name);
    if (candidate == loaded_plans_.end()) return absl::NotFoundError(name + " was not measured");
    graphs.push_back(candidate->second.graph);
    round_time += candidate->second.microseconds * launches_;
  }
  if (baseline_ != nullptr) graphs.push_back(baseline_);

  if (!timer_.shared()) KC_RETURN_IF_ERROR(harness_->DetectSharing());
  const bool was_shared = timer_.shared();
  const int held = request.held_multiprocessors();
  const double longer = was_shared || held > 0 ? 1 : std::clamp(kRoundTime / round_time, 1.0, 2.0);
  KC_ASSIGN_OR_RETURN(const SharedRound benchmark,
                      TimeAlternately(graphs, request.rounds() * longer, held));
  KC_RETURN_IF_ERROR(harness_->DetectSharing());
  response.mutable_microseconds()->Assign(benchmark.times.begin(),
                                          benchmark.times.begin() + request.names_size());
  if (baseline_ != nullptr) response.set_cublas_microseconds(benchmark.times.back());
  response.set_disturbed(benchmark.in_doubt || (timer_.shared() && !was_shared));
  return absl::OkStatus();
}

absl::StatusOr<Bench::Graph> Bench::Capture(
    absl::FunctionRef<absl::Status(const LaunchBuffers&)> launch) {
  KC_RETURN_IF_ERROR(KC_CUDA(cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_RELAXED));
  absl::Status status;
  for (int i = 0; i < launches_; ++i)
    status.Update(launch(harness_->Buffers(i % harness_->sets())));
  CUgraph graph = nullptr;
  status.Update(KC_CUDA(cuStreamEndCapture, stream_, &graph));
  const absl::Cleanup destroy = [&] { KC_CUDA(cuGraphDestroy, graph).IgnoreError(); };
  KC_RETURN_IF_ERROR(status);

  CUgraphExec executable;
  KC_RETURN_IF_ERROR(KC_CUDA(cuGraphInstantiate, &executable, graph, 0));
  return Graph(executable, [](CUgraphExec g) { KC_CUDA(cuGraphExecDestroy, g).IgnoreError(); });
}

absl::StatusOr<SharedRound> Bench::TimeAlternately(std::span<const Graph> graphs, int rounds,
                                                   int held) {
  // The power limit makes clocks swing, so each round has an order of its own.
  std::vector<size_t> order(rounds * graphs.size());
  std::mt19937 random;
  for (auto round = order.begin(); round != order.end(); round += graphs.size()) {
    std::iota(round, round + graphs.size(), 0);
    std::shuffle(round, round + graphs.size(), random);
  }
  KC_ASSIGN_OR_RETURN(const std::vector<double> samples, timer_.shared() || held > 0
                                                             ? TimeOneByOne(graphs, order, held)
                                                             : TimeBackToBack(graphs, order));
  std::vector<Round> times(rounds, Round(graphs.size()));
  for (size_t i = 0; i < order.size(); ++i)
    times[i / graphs.size()][order[i]] = samples[i] / launches_;
  if (!timer_.shared()) return SharedRound{TypicalRound(times), false};
  return TypicalSharedRound(std::move(times), timer_.time_slice() / launches_);
}

absl::StatusOr<std::vector<double>> Bench::TimeBackToBack(std::span<const Graph> graphs,
                                                          std::span<const size_t> order) {
  for (const Graph& graph : graphs)
    KC_RETURN_IF_ERROR(KC_CUDA(cuGraphLaunch, graph.get(), stream_));
  return timer_.Time(order.size(), [&](size_t i) {
    return KC_CUDA(cuGraphLaunch, graphs[order[i]].get(), stream_);
  });
}

// A sample that follows a pause starts a new time slice, and so is likely to end within it.
absl::StatusOr<std::vector<double>> Bench::TimeOneByOne(std::span<const Graph> graphs,
                                                        std::span<const size_t> order, int held) {
  for (const Graph& graph : graphs)
    KC_RETURN_IF_ERROR(KC_CUDA(cuGraphUpload, graph.get(), stream_));
  std::vector<double> samples;
  for (const size_t index : order) {
    if (held > 0) KC_RETURN_IF_ERROR(harness_->Hold(held));
    // The spinning kernel keeps the GPU from switching to another process before the host has
    // queued the graph.
    const auto queue = [&](size_t part) {
      if (part == 0) return harness_->Spin(kSpinNanoseconds);
      return part == 1 ? KC_CUDA(cuGraphLaunch, graphs[index].get(), stream_) : harness_->EndHold();
    };
    KC_ASSIGN_OR_RETURN(const std::vector<double> times, timer_.Time(held > 0 ? 3 : 2, queue));
    samples.push_back(times[1]);
    if (timer_.shared()) absl::SleepFor(absl::Microseconds(kPauseFactor * times[1]));
  }
  return samples;
}

}  // namespace kerncache::tuner
