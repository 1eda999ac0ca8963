// Reading problems and configs as people write them: on a command line, or in a CSV file.
//
// A file's header is its first row that names the required columns. Names may be in any order and
// letter case, columns with other names are ignored, and so are empty rows, comments (#) and a
// total. Cells are separated by commas, semicolons, tabs or bars. Errors name the line.

#ifndef KERNCACHE_CLIENT_CLI_TABLES_PROBLEMS_H_
#define KERNCACHE_CLIENT_CLI_TABLES_PROBLEMS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kerncache/v1/tuner.pb.h"

namespace kerncache {

// A dense problem, with PyTorch's default precision.
struct ProblemSpec {
  int64_t m = 0, n = 0, k = 0;
  int64_t batch = 1;
  std::string dtype = "bf16";  // bf16, fp16, fp32, tf32, e4m3 or e5m2.
  std::string layout = "nt";   // nn, nt, tn or tt; for a convolution, nchw or nhwc.
  std::string activation = "none";
  std::string epilogue;  // As ParseEpilogue() takes it.
  bool bias = false;
  uint32_t groups = 0, k_groups = 0;

  // Only for FP8. Empty means the default.
  std::string scaling;  // tensor, row or block.
  std::string b_dtype, out_dtype;
  bool fast_accum = false;
};

absl::StatusOr<v1::Problem> MakeProblem(const ProblemSpec& spec);

// Reads "4096x4096x4096" into `spec`.
absl::Status ParseShape(std::string_view text, ProblemSpec& spec);

// Reads GEMMs from the columns m, n and k, or weight gradients from batch, c_in, h, w, c_out, r
// and s, and optionally stride, pad and dilation. Columns named as the other members of ProblemSpec
// override `defaults`.
absl::StatusOr<std::vector<v1::Problem>> ParseProblems(std::string_view csv,
                                                       const ProblemSpec& defaults);

// Reads columns named as the fields of v1::Config, or as Triton names them: BLOCK_SIZE_M and so on.
absl::StatusOr<std::vector<v1::Config>> ParseConfigs(std::string_view csv);

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_CLI_TABLES_PROBLEMS_H_
