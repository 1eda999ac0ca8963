#include "server/remote/s3_tier.h"

#include <future>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"
#include "server/remote/object.h"

namespace kerncache::remote {
namespace {

constexpr size_t kListingThreads = 24;

}  // namespace

S3Tier::S3Tier(const Options& options)
    : traits_{fmt::format("s3://{}/{}", options.bucket, options.prefix), options.timeout,
              options.lease_time},
      bucket_(options, options.prefix + kProbePrefix),
      secret_verifier_(&bucket_) {}

cache::Tier::Health S3Tier::health() const {
  Health health{bucket_.failure(), secret_verifier_.has_wrong_secret()};
  if (health.needs_admin) health.failure = secret_verifier_.Check(absl::ZeroDuration());
  if (bucket_.ignores_conditions()) health.warnings.emplace_back(kNoConditionalWrites);
  if (bucket_.answers_403_for_missing()) health.warnings.emplace_back(kNoListing);
  return health;
}

absl::Status S3Tier::CheckWritable() {
  KC_RETURN_IF_ERROR(bucket_.failure());
  return secret_verifier_.Check(traits_.timeout);
}

absl::Status S3Tier::AwaitWritable(absl::Duration timeout) {
  if (secret_verifier_.has_wrong_secret()) absl::SleepFor(timeout);
  bucket_.AwaitHealthy(timeout);
  KC_RETURN_IF_ERROR(bucket_.failure());
  return secret_verifier_.Check(timeout);
}

absl::StatusOr<bool> S3Tier::Read(
    const v1::Key& key, absl::FunctionRef<absl::StatusOr<bool>(const store::Record&)> wanted,
    absl::FunctionRef<absl::Status(std::string_view)> on_piece) {
  const std::string name = EntryObject(key);
  ObjectParser parser(name, bucket_.options().cluster_secret);
  std::optional<bool> is_wanted;
  auto take = [&](std::string_view bytes) -> absl::StatusOr<bool> {
    KC_RETURN_IF_ERROR(parser.ReadHead(bytes));
    if (parser.record() == nullptr) return true;
    if (!is_wanted) {
      KC_ASSIGN_OR_RETURN(is_wanted, wanted(*parser.record()));
    }
    if (*is_wanted) KC_RETURN_IF_ERROR(parser.ReadPieces(bytes, on_piece));
    return *is_wanted;
  };
  const absl::StatusOr<bool> exists = bucket_.Download(prefix() + name, take);
  if (!exists.ok()) return WithContext(exists.status(), traits_.name + name);
  if (!*exists || is_wanted == false) return false;
  if (!parser.done()) return absl::DataLossError(traits_.name + name + ": it is cut short");
  return true;
}

absl::Status S3Tier::Write(
    const store::Record& record,
    absl::FunctionRef<absl::StatusOr<std::string>(const store::Piece&)> chunk_of) {
  KC_RETURN_IF_ERROR(CheckWritable());
  int next = -1;
  auto append = [&](std::string& bytes) -> absl::StatusOr<bool> {
    if (next < 0) {
      bytes += EncodeHead(record, bucket_.options().cluster_secret);
    } else if (record.pieces(next).data().empty()) {
      KC_ASSIGN_OR_RETURN(const std::string chunk, chunk_of(record.pieces(next)));
      bytes += chunk;
    }
    return ++next < record.pieces_size();
  };
  return bucket_.Put(prefix() + EntryObject(record.entry().key()), append);
}

absl::StatusOr<bool> S3Tier::Has(const v1::Key& key) {
  return bucket_.Download(prefix() + EntryObject(key), [](std::string_view) { return false; });
}

absl::Status S3Tier::Delete(const v1::Key& key) {
  KC_RETURN_IF_ERROR(CheckWritable());
  KC_ASSIGN_OR_RETURN(const Response response,
                      bucket_.Send({"DELETE", prefix() + EntryObject(key)}));
  if (response.ok() || response.status == 404) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("the store answers DELETE with {}", response.status));
}

absl::StatusOr<std::optional<v1::Entry>> S3Tier::Describe(const Bucket::Listed& listed) {
  const std::string name = listed.object.substr(std::min(prefix().size(), listed.object.size()));
  // A name with anything else in it is not ours, and is not safe in a URL.
  if (!IsEntryObject(name)) return std::nullopt;
  const absl::StatusOr<std::optional<v1::Entry>> whole = DescribeObject(bucket_, name);
  if (!whole.ok()) return WithContext(whole.status(), traits_.name + name);
  if (!*whole) return std::nullopt;
  v1::Entry entry = **whole;
  google::protobuf::RepeatedPtrField<v1::File>().Swap(entry.mutable_files());
  entry.clear_fields();
  *entry.mutable_use_time() = ToProto(listed.written);
  return entry;
}

absl::Status S3Tier::List(const std::string& space, const std::optional<std::string>& config_hash,
                          absl::FunctionRef<absl::Status(const absl::StatusOr<v1::Entry>&)> visit) {
  // An object's name does not tell its key, so each has to be opened.
  auto describe_page = [&](const std::vector<Bucket::Listed>& page) -> absl::Status {
    std::vector<std::promise<absl::StatusOr<std::optional<v1::Entry>>>> results(page.size());
    std::atomic<size_t> next = 0;
    std::vector<std::jthread> threads;
    const absl::Cleanup stop_threads = [&] { next = page.size(); };
    while (threads.size() < std::min(page.size(), kListingThreads)) {
      threads.emplace_back([&] {
        for (size_t i = next++; i < page.size(); i = next++)
          results[i].set_value(Describe(page[i]));
      });
    }
    for (auto& result : results) {
      const absl::StatusOr<std::optional<v1::Entry>> entry = result.get_future().get();
      if (absl::IsDataLoss(entry.status())) {
        KC_RETURN_IF_ERROR(visit(entry.status()));
        continue;
      }
      KC_RETURN_IF_ERROR(entry.status());
      if (*entry) KC_RETURN_IF_ERROR(visit(**entry));
    }
    return absl::OkStatus();
  };
  return bucket_.List(prefix() + EntriesPrefix(space, config_hash), describe_page);
}

absl::StatusOr<std::optional<cache::Tier::Claim>> S3Tier::ReadClaim(const v1::Key& key) {
  KC_RETURN_IF_ERROR(CheckWritable());
  if (bucket_.ignores_conditions()) return absl::FailedPreconditionError(kNoConditionalWrites);
  KC_ASSIGN_OR_RETURN(const Response response, bucket_.Send({"GET", prefix() + LeaseObject(key)}));
  if (!response.ok()) return std::nullopt;
  return Claim{response.body, response.etag, response.age};
}

absl::StatusOr<std::optional<std::string>> S3Tier::WriteClaim(const v1::Key& key,
                                                              const std::string& text,
                                                              const std::string& version) {
  KC_ASSIGN_OR_RETURN(
      const Response response,
      bucket_.Send({.method = "PUT",
                    .object = prefix() + LeaseObject(key),
                    .headers = {version.empty() ? "If-None-Match: *" : bucket_.IfMatch(version)},
                    .body = text,
                    .is_contested = true}));
  if (response.ok()) return response.etag;
  if (response.status == 412 || response.status == 404) return std::nullopt;
  if (response.status == 409 || response.status == 429) return absl::AbortedError("a collision");
  return absl::FailedPreconditionError("the store refuses the lease");
}

void S3Tier::EraseClaim(const v1::Key& key, const std::string& version) {
  bucket_.Send({"DELETE", prefix() + LeaseObject(key), {}, {bucket_.IfMatch(version)}})
      .IgnoreError();
}

}  // namespace kerncache::remote
