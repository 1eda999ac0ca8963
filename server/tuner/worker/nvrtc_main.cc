// kerncache-nvrtc: compiles one kernel at a time for the daemon. It needs no GPU and no driver.

#include <nvrtc.h>

#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "fmt/core.h"
#include "server/tuner/channel.h"

namespace kerncache::tuner {
namespace {

absl::Status Check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return absl::OkStatus();
  return absl::InternalError(nvrtcGetErrorString(result));
}

std::string Log(nvrtcProgram program) {
  size_t size = 1;
  nvrtcGetProgramLogSize(program, &size);
  std::string log(size, '\0');
  nvrtcGetProgramLog(program, log.data());
  return log.substr(0, std::min<size_t>(size - 1, 2000));
}

absl::Status Compile(const worker::Compile& request, std::string& cubin) {
  std::vector<const char*> names, texts;
  for (const auto& [name, text] : request.files()) {
    names.push_back(name.c_str());
    texts.push_back(text.c_str());
  }
  nvrtcProgram program;
  KC_RETURN_IF_ERROR(Check(nvrtcCreateProgram(&program, request.source().c_str(), "kernel.cu",
                                              names.size(), texts.data(), names.data())));
  const absl::Cleanup destroy = [&] { nvrtcDestroyProgram(&program); };

  // NVRTC's own cache would start the driver, and write to the home directory.
  const std::string architecture = "--gpu-architecture=" + request.architecture();
  const char* const options[] = {architecture.c_str(),
                                 "--std=c++17",
                                 "--minimal",
                                 "--no-cache",
                                 "--device-as-default-execution-space",
                                 "--no-source-include"};
  if (nvrtcCompileProgram(program, std::size(options), options) != NVRTC_SUCCESS) {
    return absl::InvalidArgumentError("it does not compile: " + Log(program));
  }
  size_t size = 0;
  KC_RETURN_IF_ERROR(Check(nvrtcGetCUBINSize(program, &size)));
  cubin.resize(size);
  return Check(nvrtcGetCUBIN(program, cubin.data()));
}

absl::Status Handle(const worker::Request& request, worker::Response& response) {
  if (request.has_compile()) return Compile(request.compile(), *response.mutable_cubin());
  int major = 0, minor = 0;
  KC_RETURN_IF_ERROR(Check(nvrtcVersion(&major, &minor)));
  response.set_version(fmt::format("{}.{}", major, minor));
  return absl::OkStatus();
}

}  // namespace
}  // namespace kerncache::tuner

int main() { kerncache::tuner::ServeDaemon(kerncache::tuner::Handle); }
