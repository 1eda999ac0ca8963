// kerncache-nvrtc: compiles one kernel at a time for the daemon. It needs no GPU and no driver.

#include <nvrtc.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "fmt/core.h"
#include "server/tuner/channel.h"
#include "server/tuner/worker/cuda_library.h"

#define KC_NVRTC(function) KC_FUNCTION(Nvrtc(), function)

namespace kerncache::tuner {
namespace {

const CudaLibrary& Nvrtc() {
  static const CudaLibrary library("nvrtc", "cuda-nvrtc");
  return library;
}

absl::Status Check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return absl::OkStatus();
  return absl::InternalError(KC_NVRTC(nvrtcGetErrorString)(result));
}

std::string Log(nvrtcProgram program) {
  size_t size = 1;
  KC_NVRTC(nvrtcGetProgramLogSize)(program, &size);
  std::string log(size, '\0');
  KC_NVRTC(nvrtcGetProgramLog)(program, log.data());
  return log.substr(0, std::min<size_t>(size - 1, 2000));
}

using Version = std::pair<int, int>;

absl::Status Compile(const worker::Compile& request, Version version, std::string& cubin) {
  std::vector<const char*> names, texts;
  for (const auto& [name, text] : request.files()) {
    names.push_back(name.c_str());
    texts.push_back(text.c_str());
  }
  nvrtcProgram program;
  KC_RETURN_IF_ERROR(Check(KC_NVRTC(nvrtcCreateProgram)(
      &program, request.source().c_str(), "kernel.cu", names.size(), texts.data(), names.data())));
  const absl::Cleanup destroy = [&] { KC_NVRTC(nvrtcDestroyProgram)(&program); };

  const std::string architecture = "--gpu-architecture=" + request.architecture();
  std::vector<const char*> options = {architecture.c_str(), "--std=c++17",
                                      "--device-as-default-execution-space", "--no-source-include"};
  if (version >= Version(12, 4)) options.push_back("--minimal");
  // NVRTC's own cache would start the driver, and write to the home directory.
  if (version >= Version(12, 9)) options.push_back("--no-cache");
  if (KC_NVRTC(nvrtcCompileProgram)(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    return absl::InvalidArgumentError("it does not compile: " + Log(program));
  }
  size_t size = 0;
  KC_RETURN_IF_ERROR(Check(KC_NVRTC(nvrtcGetCUBINSize)(program, &size)));
  cubin.resize(size);
  return Check(KC_NVRTC(nvrtcGetCUBIN)(program, cubin.data()));
}

absl::Status Handle(const worker::Request& request, worker::Response& response) {
  KC_RETURN_IF_ERROR(Nvrtc().status());
  int major = 0, minor = 0;
  KC_RETURN_IF_ERROR(Check(KC_NVRTC(nvrtcVersion)(&major, &minor)));
  response.set_version(fmt::format("{}.{}", major, minor));
  KC_RETURN_IF_ERROR(CheckVersion("NVRTC", response.version(), request.version()));
  if (request.has_compile()) {
    return Compile(request.compile(), {major, minor}, *response.mutable_cubin());
  }
  int count = 0;
  KC_RETURN_IF_ERROR(Check(KC_NVRTC(nvrtcGetNumSupportedArchs)(&count)));
  response.mutable_capabilities()->Resize(count, 0);
  return Check(KC_NVRTC(nvrtcGetSupportedArchs)(response.mutable_capabilities()->mutable_data()));
}

}  // namespace
}  // namespace kerncache::tuner

int main() { kerncache::tuner::ServeDaemon(kerncache::tuner::Handle); }
