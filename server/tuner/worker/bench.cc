#include "server/tuner/worker/bench.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "client/cpp/launch/driver.h"
#include "common/status.h"
#include "server/tuner/rounds.h"

namespace kerncache::tuner {
namespace {

// In microseconds.
constexpr double kSampleTime = 250;
constexpr double kRoundTime = 4000;

constexpr int kMaxLaunches = 64;

}  // namespace

absl::StatusOr<std::unique_ptr<Bench>> Bench::Create(const worker::Prepare& request,
                                                     cublasLtHandle_t cublas, CUstream stream) {
  KC_ASSIGN_OR_RETURN(const Gemm gemm, Gemm::From(request.problem()));
  std::unique_ptr<Bench> bench(new Bench);
  bench->stream_ = stream;
  // With a set for each launch, a kernel gains nothing by keeping its smaller operand in L2.
  const int launches =
      std::clamp<double>(kSampleTime / request.expected_microseconds(), 1, kMaxLaunches);
  KC_ASSIGN_OR_RETURN(bench->harness_,
                      Harness::Create(gemm, request.harness_cubin(), launches, stream));
  bench->launches_ = RoundUp(launches, bench->harness_->sets());

  bench->cublas_ = CublasGemm::Create(cublas, gemm);
  const auto launch = [&](const LaunchBuffers& buffers) {
    KC_RETURN_IF_ERROR(bench->cublas_->Launch(buffers, stream));
    return bench->harness_->Activate(buffers);
  };
  if (bench->cublas_ != nullptr && launch(bench->harness_->Buffers(0)).ok()) {
    KC_ASSIGN_OR_RETURN(bench->cublas_graph_, bench->Capture(launch));
  }
  KC_RETURN_IF_ERROR(KC_CUDA(cuStreamSynchronize, stream));
  return bench;
}

absl::StatusOr<double> Bench::Measure(const worker::Measure& request) {
  KC_ASSIGN_OR_RETURN(const Launcher launcher, Launcher::Load(request.plan()));
  KC_RETURN_IF_ERROR(harness_->Check(launcher));
  KC_ASSIGN_OR_RETURN(const Graph graph, Capture([&](const LaunchBuffers& buffers) {
                        return launcher.Launch(buffers, stream_);
                      }));
  KC_ASSIGN_OR_RETURN(const std::vector<double> times, TimeInTurns({&graph, 1}, 2));
  entrants_.insert_or_assign(request.name(), Entrant{launcher, graph, times[0]});
  return times[0];
}

absl::Status Bench::Race(const worker::Race& request, worker::Response& response) {
  std::vector<Graph> graphs;
  double round_time = 0;
  for (const std::string& name : request.names()) {
    const auto entrant = entrants_.find(name);
    if (entrant == entrants_.end()) return absl::NotFoundError(name + " was not measured");
    graphs.push_back(entrant->second.graph);
    round_time += entrant->second.microseconds * launches_;
  }
  if (cublas_graph_ != nullptr) graphs.push_back(cublas_graph_);

  KC_ASSIGN_OR_RETURN(const bool shared_before, harness_->GpuIsShared());
  KC_ASSIGN_OR_RETURN(
      const std::vector<double> times,
      TimeInTurns(graphs, request.rounds() * std::clamp(kRoundTime / round_time, 1.0, 2.0)));
  KC_ASSIGN_OR_RETURN(const bool shared_after, harness_->GpuIsShared());
  response.mutable_microseconds()->Assign(times.begin(), times.begin() + request.names_size());
  if (cublas_graph_ != nullptr) response.set_cublas_microseconds(times.back());
  response.set_disturbed(shared_before || shared_after);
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

absl::StatusOr<std::vector<double>> Bench::TimeInTurns(std::span<const Graph> graphs, int rounds) {
  // The power limit makes clocks swing, so each round has an order of its own.
  std::vector<size_t> turns(rounds * graphs.size());
  std::mt19937 random;
  for (auto round = turns.begin(); round != turns.end(); round += graphs.size()) {
    std::iota(round, round + graphs.size(), 0);
    std::shuffle(round, round + graphs.size(), random);
  }
  std::vector<CUevent> events;
  const absl::Cleanup destroy = [&] {
    for (CUevent event : events) KC_CUDA(cuEventDestroy, event).IgnoreError();
  };
  const auto mark = [&] {
    KC_RETURN_IF_ERROR(KC_CUDA(cuEventCreate, &events.emplace_back(), CU_EVENT_DEFAULT));
    return KC_CUDA(cuEventRecord, events.back(), stream_);
  };

  for (const Graph& graph : graphs)
    KC_RETURN_IF_ERROR(KC_CUDA(cuGraphLaunch, graph.get(), stream_));
  KC_RETURN_IF_ERROR(mark());
  for (size_t turn = 0; turn < turns.size(); ++turn) {
    KC_RETURN_IF_ERROR(KC_CUDA(cuGraphLaunch, graphs[turns[turn]].get(), stream_));
    KC_RETURN_IF_ERROR(mark());
  }
  KC_RETURN_IF_ERROR(KC_CUDA(cuStreamSynchronize, stream_));

  std::vector<Round> times(rounds, Round(graphs.size()));
  for (size_t turn = 0; turn < turns.size(); ++turn) {
    float milliseconds = 0;
    KC_RETURN_IF_ERROR(
        KC_CUDA(cuEventElapsedTime, &milliseconds, events[turn], events[turn + 1]));
    times[turn / graphs.size()][turns[turn]] = 1e3 * milliseconds / launches_;
  }
  return TypicalRound(times);
}

}  // namespace kerncache::tuner
