#include "server/remote/object_tier.h"

#include <future>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "common/time.h"
#include "server/remote/object.h"

namespace kerncache::remote {
namespace {

constexpr size_t kListingThreads = 24;

}  // namespace

ObjectTier::ObjectTier(std::unique_ptr<ObjectStore> objects, const Options& options)
    : objects_(std::move(objects)),
      traits_{objects_->name(), options.timeout, options.lease_time, options.is_personal} {
  if (!options.cluster_secret.empty()) secret_verifier_.emplace(objects_.get());
}

cache::Tier::Health ObjectTier::health() const {
  Health health{objects_->failure(), secret_verifier_ && secret_verifier_->has_wrong_secret(),
                objects_->warnings()};
  if (health.needs_admin) health.failure = secret_verifier_->Check(absl::ZeroDuration());
  return health;
}

absl::Status ObjectTier::CheckWritable(absl::Duration timeout) {
  KC_RETURN_IF_ERROR(objects_->failure());
  return secret_verifier_ ? secret_verifier_->Check(timeout) : absl::OkStatus();
}

absl::Status ObjectTier::AwaitWritable(absl::Duration timeout) {
  if (health().needs_admin) absl::SleepFor(timeout);
  objects_->AwaitHealthy(timeout);
  return CheckWritable(timeout);
}

absl::StatusOr<bool> ObjectTier::Read(
    const v1::Key& key, absl::FunctionRef<absl::StatusOr<bool>(const store::Record&)> wanted,
    absl::FunctionRef<absl::Status(std::string_view)> on_piece) {
  const std::string name = EntryObject(key);
  KC_ASSIGN_OR_RETURN(std::string secret, objects_->Secret());
  ObjectParser parser(name, std::move(secret));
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
  const absl::StatusOr<bool> exists = objects_->Download(name, take);
  if (!exists.ok()) return WithContext(exists.status(), traits_.name + name);
  if (!*exists || is_wanted == false) return false;
  if (!parser.done()) return absl::DataLossError(traits_.name + name + ": it is cut short");
  return true;
}

absl::Status ObjectTier::Write(
    const store::Record& record,
    absl::FunctionRef<absl::StatusOr<std::string>(const store::Piece&)> chunk_of) {
  KC_RETURN_IF_ERROR(CheckWritable(traits_.timeout));
  KC_ASSIGN_OR_RETURN(const std::string secret, objects_->Secret());
  const std::string head = EncodeHead(record, secret);
  uint64_t size = head.size();
  for (const store::Piece& piece : record.pieces()) size += piece.stored_size();
  int next = -1;
  auto append = [&](std::string& bytes) -> absl::StatusOr<bool> {
    if (next < 0) {
      bytes += head;
    } else if (record.pieces(next).data().empty()) {
      KC_ASSIGN_OR_RETURN(const std::string chunk, chunk_of(record.pieces(next)));
      bytes += chunk;
    }
    return ++next < record.pieces_size();
  };
  return objects_->Put(EntryObject(record.entry().key()), size, append);
}

absl::StatusOr<bool> ObjectTier::Has(const v1::Key& key) {
  return objects_->Download(EntryObject(key), [](std::string_view) { return false; });
}

absl::Status ObjectTier::Delete(const v1::Key& key) {
  KC_RETURN_IF_ERROR(CheckWritable(traits_.timeout));
  return objects_->Delete(EntryObject(key));
}

absl::StatusOr<std::optional<v1::Entry>> ObjectTier::Describe(const ObjectStore::Listed& listed) {
  const std::string& name = listed.object;
  // A name with anything else in it is not ours, and is not safe in a URL.
  if (!IsEntryObject(name)) return std::nullopt;
  const absl::StatusOr<std::optional<v1::Entry>> whole = DescribeObject(*objects_, name);
  if (!whole.ok()) return WithContext(whole.status(), traits_.name + name);
  if (!*whole) return std::nullopt;
  v1::Entry entry = **whole;
  google::protobuf::RepeatedPtrField<v1::File>().Swap(entry.mutable_files());
  entry.clear_fields();
  *entry.mutable_use_time() = ToProto(listed.written);
  return entry;
}

absl::Status ObjectTier::List(
    const std::string& space, const std::optional<std::string>& config_hash,
    absl::FunctionRef<absl::Status(const absl::StatusOr<v1::Entry>&)> visit) {
  // An object's name does not tell its key, so each has to be opened.
  auto describe_page = [&](const std::vector<ObjectStore::Listed>& page) -> absl::Status {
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
  return objects_->List(EntriesPrefix(space, config_hash), describe_page);
}

absl::StatusOr<std::optional<cache::Tier::Claim>> ObjectTier::ReadClaim(const v1::Key& key) {
  KC_RETURN_IF_ERROR(CheckWritable(traits_.timeout));
  KC_RETURN_IF_ERROR(objects_->CheckConditionalWrites());
  return objects_->ReadVersioned(LeaseObject(key));
}

absl::StatusOr<std::optional<std::string>> ObjectTier::WriteClaim(const v1::Key& key,
                                                                  const std::string& text,
                                                                  const std::string& version) {
  KC_RETURN_IF_ERROR(CheckWritable(traits_.timeout));
  KC_RETURN_IF_ERROR(objects_->CheckConditionalWrites());
  return objects_->WriteVersioned(LeaseObject(key), text, version);
}

absl::Status ObjectTier::EraseClaim(const v1::Key& key, const std::string& version) {
  return objects_->EraseVersioned(LeaseObject(key), version);
}

}  // namespace kerncache::remote
