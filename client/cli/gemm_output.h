// How `tune`, `show`, `jobs` and `top` print the tuner's work.

#ifndef KERNCACHE_CLIENT_CLI_GEMM_OUTPUT_H_
#define KERNCACHE_CLIENT_CLI_GEMM_OUTPUT_H_

#include <string>

#include "absl/status/status.h"
#include "client/cli/output.h"
#include "kerncache/client.h"

namespace kerncache::cli {

// Returns "queued", "12 of 40" or "final".
std::string FormatProgress(const v1::Job& job);

Table JobTable(const v1::ListJobsResponse& response);

// Prints the configs in rank order, cuBLAS among them, with a bar for the speed of each. Leaves out
// those after the first `most`, unless they were skipped.
void PrintRanking(const v1::TuneResult& result, int most);

// Prints the ranking if `entry` is a tuned GEMM.
absl::Status PrintIfGemm(const v1::Entry& entry, const Client& client);

inline const char* BaselineName(const v1::TuneResult& result) {
  return result.plan().problem().has_conv2d_weight_grad() ? "cuDNN" : "cuBLAS";
}

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_GEMM_OUTPUT_H_
