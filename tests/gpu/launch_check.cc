// Fetches a bf16 GEMM through the C++ client, runs it through the launcher, and compares a sample
// of its results with float64. Needs a daemon and a GPU.
//
//   launch_check MxNxK

#include <bit>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "client/cli/tables/problems.h"
#include "common/status.h"
#include "fmt/core.h"
#include "kerncache/client.h"
#include "kerncache/launcher.h"
#include "server/tuner/worker/driver.h"

namespace kerncache {
namespace {

using Matrix = std::vector<uint16_t>;

double ToDouble(uint16_t bf16) { return std::bit_cast<float>(uint32_t{bf16} << 16); }

Matrix RandomMatrix(int64_t size, std::mt19937& random) {
  std::uniform_real_distribution<float> value(-1, 1);
  Matrix matrix(size);
  for (uint16_t& element : matrix) element = std::bit_cast<uint32_t>(value(random)) >> 16;
  return matrix;
}

// The memory is freed when the program ends.
absl::StatusOr<DeviceSpan> Upload(const Matrix& matrix) {
  const size_t size = matrix.size() * sizeof(uint16_t);
  CUdeviceptr address = 0;
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemAlloc, &address, size));
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemcpyHtoD, address, matrix.data(), size));
  return DeviceSpan{reinterpret_cast<void*>(address), size};
}

absl::Status ExpectRefusals(const Launcher& launcher, const LaunchBuffers& good) {
  LaunchBuffers small = good, misaligned = good, overlapping = good;
  small.a.size -= 2;
  misaligned.b.data = static_cast<const char*>(good.b.data) + 2;
  overlapping.output.data = good.a.data;
  for (const LaunchBuffers& bad : {small, misaligned, overlapping}) {
    if (!absl::IsInvalidArgument(launcher.Launch(bad, nullptr))) {
      return absl::InternalError("unfit buffers were not refused");
    }
  }
  v1::Plan newer = launcher.plan();
  newer.set_version(3);
  if (absl::IsUnimplemented(Launcher::Load(newer).status())) return absl::OkStatus();
  return absl::InternalError("a newer plan was not refused");
}

absl::Status Check(const char* shape) {
  ProblemSpec spec;
  KC_RETURN_IF_ERROR(ParseShape(shape, spec));
  v1::TuneRequest request;
  KC_ASSIGN_OR_RETURN(*request.mutable_problem(), MakeProblem(spec));
  KC_ASSIGN_OR_RETURN(const ClientOptions options, ClientOptions::FromEnvironment());
  KC_ASSIGN_OR_RETURN(const v1::TuneEvent event, Client(options).Tune(request));

  CUcontext context;
  KC_RETURN_IF_ERROR(KC_CUDA(cuInit, 0));
  KC_RETURN_IF_ERROR(KC_CUDA(cuDevicePrimaryCtxRetain, &context, 0));
  KC_RETURN_IF_ERROR(KC_CUDA(cuCtxSetCurrent, context));
  KC_ASSIGN_OR_RETURN(const Launcher launcher, Launcher::Load(event.result().plan()));

  std::mt19937 random;
  const Matrix a = RandomMatrix(spec.m * spec.k, random), b = RandomMatrix(spec.n * spec.k, random);
  Matrix c(spec.m * spec.n, 0xffff);
  LaunchBuffers buffers;
  KC_ASSIGN_OR_RETURN(buffers.a, Upload(a));
  KC_ASSIGN_OR_RETURN(buffers.b, Upload(b));
  KC_ASSIGN_OR_RETURN(buffers.output, Upload(c));
  KC_ASSIGN_OR_RETURN(buffers.workspace, Upload(Matrix(launcher.workspace_size() / 2 + 1)));
  KC_RETURN_IF_ERROR(ExpectRefusals(launcher, buffers));
  KC_RETURN_IF_ERROR(launcher.Launch(buffers, nullptr));
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemcpyDtoH, c.data(),
                             reinterpret_cast<CUdeviceptr>(buffers.output.data),
                             buffers.output.size));

  double error = 0, norm = 0;
  for (int sample = 0; sample < 10'000; ++sample) {
    const int64_t row = random() % spec.m, column = random() % spec.n;
    double expected = 0;
    for (int64_t k = 0; k < spec.k; ++k) {
      expected += ToDouble(a[row * spec.k + k]) * ToDouble(b[column * spec.k + k]);
    }
    error += std::pow(ToDouble(c[row * spec.n + column]) - expected, 2);
    norm += expected * expected;
  }
  const double relative = std::sqrt(error / norm);
  fmt::print("relative error {:.2e}\n", relative);
  return relative < 3e-3 ? absl::OkStatus() : absl::DataLossError("the results are wrong");
}

}  // namespace
}  // namespace kerncache

int main(int argc, char** argv) {
  const absl::Status status = kerncache::Check(argc == 2 ? argv[1] : "");
  if (!status.ok()) fmt::print(stderr, "{}\n", kerncache::Message(status));
  return status.ok() ? 0 : 1;
}
