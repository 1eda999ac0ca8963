// Where the tuner's work lies in the cache. Every entry's config hash covers the GPU model, the
// toolchain and the kernels' sources.
//
//   kind          namespace     name                 value
//   gemm          @tuned        PROBLEM              v1::TuneResult
//   gemm          the caller's  PROBLEM configs=HASH v1::TuneResult, for the caller's own configs
//   gemm_timings  the caller's  PROBLEM              v1::TuneResult, with all timings and no plan
//   cubin         @tuned        ARCHITECTURE-HASH    a compiled kernel
//   cubin         the caller's  ARCHITECTURE-HASH    the same, made for the caller's own configs

#ifndef KERNCACHE_SERVER_TUNER_RESULTS_H_
#define KERNCACHE_SERVER_TUNER_RESULTS_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "kerncache/v1/tuner.pb.h"
#include "kernels/gemm.h"
#include "server/cache/cache.h"
#include "server/tuner/compiler.h"
#include "server/tuner/gpu.h"

namespace kerncache::tuner {

// What to tune: a request that has been validated.
struct TuningSpec {
  cache::Caller caller;
  Gemm gemm;
  std::string gpu_model;
  std::vector<v1::Config> configs;
  bool refine = false;
  std::set<int> gpus;  // The indices of those that may tune it.
};

// A failure of the cache is logged, and counts as a miss. Thread-safe.
class Results {
 public:
  // The cache must outlive this, and this the storage that it hands out.
  Results(cache::Cache* cache, const Machine& machine);

  // Equal for specs that one result answers.
  v1::Key KeyOf(const TuningSpec& spec) const;

  std::optional<v1::TuneResult> Find(const TuningSpec& spec) const;

  // Like Find(), but a miss is not counted.
  std::optional<v1::TuneResult> FindAgain(const TuningSpec& spec) const;

  // What has been timed for the caller's own configs.
  v1::TuneResult EarlierTimings(const TuningSpec& spec) const;

  void Save(const TuningSpec& spec, const v1::TuneResult& result) const;

  CubinStorage CubinsFor(const TuningSpec& spec) const;

 private:
  using Fields = std::map<std::string, std::string>;

  Fields FieldsOf(const TuningSpec& spec) const;
  v1::Key TimingsKey(const TuningSpec& spec) const;
  // With a `writer`, what anyone else wrote is a miss.
  std::optional<std::string> Get(const v1::Key& key, std::string_view writer = {}) const;
  std::optional<std::string> GetIfThere(const v1::Key& key, std::string_view writer = {}) const;
  void Put(const cache::Caller& writer, const v1::PutHeader& header,
           const std::string& bytes) const;

  cache::Cache& cache_;
  const Fields toolchain_;
  const std::string cublas_version_;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_RESULTS_H_
