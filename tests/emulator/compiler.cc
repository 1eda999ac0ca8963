// NVRTC, whose "cubins" are shared libraries for this machine.

#include <nvrtc.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <regex>
#include <string>

#include "fmt/core.h"

struct _nvrtcProgram {  // NOLINT: nvrtc.h names it.
  std::filesystem::path directory;
  std::string log, library;
};

namespace {

void WriteSource(const std::filesystem::path& path, const char* text) {
  std::filesystem::create_directories(path.parent_path());
  // The driver cannot know the size of a kernel's parameter, so it passes the address.
  static const std::regex kParameter(R"((Arguments)( args\) \{))");
  std::ofstream(path) << std::regex_replace(text, kParameter, "$1&$2");
}

std::string ReadWhole(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator(file), {}};
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* capabilities) {
  *capabilities = 90;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int count,
                               const char* const* texts, const char* const* names) {
  const auto directory =
      std::filesystem::temp_directory_path() / fmt::format("emulator-{}", getpid());
  WriteSource(directory / "kernel.cc", source);
  for (int i = 0; i < count; ++i) WriteSource(directory / names[i], texts[i]);
  *program = new _nvrtcProgram{directory};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char* const*) {
  const std::string command = fmt::format(
      "cd '{0}' && cp '{1}'/tests/emulator/host_headers/*.cuh kernels/cuda && "
      "g++ -std=c++17 -Og -w -s -shared -fPIC -fno-gnu-unique -fvisibility-inlines-hidden "
      "-Wl,-Bsymbolic "
      "-fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error "
      "-I. -I'{1}' -include tests/emulator/host_headers/builtins.h kernel.cc -o kernel.so 2>log",
      program->directory.string(), KERNCACHE_SOURCE_DIR);
  const int status = std::system(command.c_str());
  program->log = ReadWhole(program->directory / "log");
  program->library = ReadWhole(program->directory / "kernel.so");
  return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  *size = program->log.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  program->log.copy(log, std::string::npos);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->library.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  program->library.copy(cubin, std::string::npos);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  std::filesystem::remove_all((*program)->directory);
  delete *program;
  return NVRTC_SUCCESS;
}
