// A problem's list of epilogue steps: what it reads and writes, and its CUDA code.

#ifndef KERNCACHE_KERNELS_EPILOGUE_H_
#define KERNCACHE_KERNELS_EPILOGUE_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kerncache/v1/tuner.pb.h"

namespace kerncache {

using EpilogueSteps = google::protobuf::RepeatedPtrField<v1::EpilogueStep>;

struct Epilogue {
  // Returns INVALID_ARGUMENT for a list that is malformed or past a limit.
  static absl::StatusOr<Epilogue> From(const EpilogueSteps& steps);

  std::vector<v1::EpilogueStep::Operation> loads;
  int stores = 0;
  bool sums_columns = false;
  int instructions = 0;  // For each element, roughly.

  // Statements that compute `results` from `v0` and `inputs`, as kernels/fused/steps.cuh has them.
  std::string code;
};

// Reads steps as people write them: "load_tile; sigmoid 1; multiply 0 2; constant 0.5; store 3".
absl::StatusOr<EpilogueSteps> ParseEpilogue(std::string_view text);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_EPILOGUE_H_
