#include "server/tuner/results.h"

#include <set>

#include "absl/strings/str_join.h"
#include "common/log.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/time.h"
#include "common/version.h"
#include "kernels/names.h"
#include "kernels/sources.h"

namespace kerncache::tuner {
namespace {

constexpr absl::Duration kDisturbedLifetime = absl::Minutes(10);
constexpr int kMaxTimings = 4096;

std::string ShortHash(const std::string& text) { return Sha256Hex(text).substr(0, 32); }

std::string HashOf(const std::map<std::string, std::string>& fields) {
  return ShortHash(absl::StrJoin(fields, "\n", absl::PairFormatter("=")));
}

std::string SourcesHash() {
  std::string all;
  for (const SourceFile& file : CudaSources()) all += Sha256(file.text);
  return ShortHash(all);
}

std::optional<v1::TuneResult> Parse(const std::optional<std::string>& bytes) {
  v1::TuneResult result;
  if (!bytes || !result.ParseFromString(*bytes)) return std::nullopt;
  return result;
}

}  // namespace

Results::Results(cache::Cache* cache, const Machine& machine)
    : cache_(*cache),
      toolchain_{
          {"kerncache", kVersion}, {"kernels", SourcesHash()}, {"nvrtc", machine.nvrtc_version}},
      cublas_version_(machine.cublas_version) {}

Results::Fields Results::FieldsOf(const TuningSpec& spec) const {
  Fields fields = toolchain_;
  fields["cublas"] = cublas_version_;
  fields["gpu"] = spec.gpu_model;
  return fields;
}

v1::Key Results::TimingsKey(const TuningSpec& spec) const {
  v1::Key key;
  key.set_namespace_(cache_.policy()->HomeOf(spec.caller));
  key.set_config_hash(HashOf(FieldsOf(spec)));
  key.set_kind("gemm_timings");
  key.set_name(ProblemName(spec.gemm.problem));
  return key;
}

v1::Key Results::KeyOf(const TuningSpec& spec) const {
  v1::Key key = TimingsKey(spec);
  key.set_kind("gemm");
  if (spec.configs.empty()) {
    key.set_namespace_(cache::kTunedNamespace);
    return key;
  }
  std::set<std::string> configs;
  for (const v1::Config& config : spec.configs) configs.insert(config.SerializeAsString());
  key.set_name(key.name() + " configs=" + ShortHash(absl::StrJoin(configs, "\n")));
  return key;
}

std::optional<v1::TuneResult> Results::Find(const TuningSpec& spec) const {
  return Parse(Get(KeyOf(spec)));
}

std::optional<v1::TuneResult> Results::FindAgain(const TuningSpec& spec) const {
  return Parse(GetIfThere(KeyOf(spec)));
}

v1::TuneResult Results::EarlierTimings(const TuningSpec& spec) const {
  if (spec.configs.empty()) return {};
  return Parse(GetIfThere(TimingsKey(spec))).value_or(v1::TuneResult());
}

void Results::Save(const TuningSpec& spec, const v1::TuneResult& result) const {
  const Fields fields = FieldsOf(spec);
  v1::PutHeader header;
  *header.mutable_key() = KeyOf(spec);
  *header.mutable_cost() = result.tuning_time();
  header.mutable_fields()->insert(fields.begin(), fields.end());
  if (result.disturbed()) *header.mutable_lifetime() = ToProto(kDisturbedLifetime);
  Put(spec.configs.empty() ? cache::Caller::Daemon() : spec.caller, header,
      result.SerializeAsString());
  if (spec.configs.empty() || result.disturbed()) return;

  v1::TuneResult all;
  all.set_cublas_microseconds(result.cublas_microseconds());
  std::set<std::string> seen;
  for (const v1::TuneResult& source : {result, EarlierTimings(spec)}) {
    for (const v1::Timing& timing : source.timings()) {
      if (timing.microseconds() > 0 && all.timings_size() < kMaxTimings &&
          seen.insert(ConfigName(timing.config())).second) {
        *all.add_timings() = timing;
      }
    }
  }
  *header.mutable_key() = TimingsKey(spec);
  Put(spec.caller, header, all.SerializeAsString());
}

CubinStorage Results::CubinsFor(const TuningSpec& spec) const {
  const std::string space =
      spec.configs.empty() ? cache::kTunedNamespace : cache_.policy()->HomeOf(spec.caller);
  const auto key_of = [hash = HashOf(toolchain_)](const std::string& in, const std::string& name) {
    v1::Key key;
    key.set_namespace_(in);
    key.set_config_hash(hash);
    key.set_kind("cubin");
    key.set_name(name);
    return key;
  };
  const auto load = [this, key_of, space](const std::string& name) {
    std::optional<std::string> cubin = GetIfThere(key_of(cache::kTunedNamespace, name));
    if (cubin || space == cache::kTunedNamespace) return cubin;
    // Users can write their own namespaces, and the daemon must not run their machine code.
    return GetIfThere(key_of(space, name), cache::Caller::Daemon().name);
  };
  const auto save = [this, key_of, space](const std::string& name, const std::string& cubin) {
    v1::PutHeader header;
    *header.mutable_key() = key_of(space, name);
    Put(cache::Caller::Daemon(), header, cubin);
  };
  return {load, save};
}

std::optional<std::string> Results::Get(const v1::Key& key, std::string_view writer) const {
  absl::StatusOr<std::optional<std::string>> bytes =
      cache_.GetBytes(cache::Caller::Daemon(), key, writer);
  if (bytes.ok()) return *std::move(bytes);
  Log(LogLevel::kWarning, "cannot read {}: {}", cache::FormatKey(key), Message(bytes.status()));
  return std::nullopt;
}

std::optional<std::string> Results::GetIfThere(const v1::Key& key, std::string_view writer) const {
  const auto entry = cache_.Describe(cache::Caller::Daemon(), key);
  return entry.ok() && entry->has_value() ? Get(key, writer) : std::nullopt;
}

void Results::Put(const cache::Caller& writer, const v1::PutHeader& header,
                  const std::string& bytes) const {
  const absl::Status status = cache_.PutBytes(writer, header, bytes).status();
  if (status.ok()) return;
  Log(LogLevel::kWarning, "cannot store {}: {}", cache::FormatKey(header.key()), Message(status));
}

}  // namespace kerncache::tuner
