#include "client/cc/entry.h"

#include <algorithm>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "client/cc/memos.h"
#include "client/cc/report.h"
#include "client/cpp/requests.h"
#include "client/cpp/settings.h"
#include "common/run.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/core.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cc {
namespace {

// A hit fetches all variants of its entry, so there are few.
constexpr uint32_t kMaxVariants = 4;
// Compiles that each need another variant would otherwise run one after the other.
constexpr int kMaxWaits = 2;

double SecondsNow() { return absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()); }

absl::Duration MaxWait() {
  const std::string text = Variable("KERNCACHE_MAX_WAIT");
  double seconds = 0;
  return ParseDuration(absl::SimpleAtod(text, &seconds) ? text + "s" : text)
      .value_or(LeaseOptions().max_wait);
}

// There are only 256 names, so that old memos need no clearing away. Each holds an entry's name.
std::string UncacheableMemo(const v1::Key& key) {
  return "uncacheable-" + HexDigest(key.name()).substr(0, 2);
}

}  // namespace

Entry::Entry(const ClientOptions& options)
    : options_(options),
      client_(options),
      connection_(options),
      report_(NewReport(options.default_namespace, "compiler", start_)) {
  if (ReadMemo(FrozenMemo(options)) != options.endpoint) return;
  ClientOptions short_timeout = options;
  short_timeout.timeout = std::min(options.timeout, kTimeoutWhenFrozen);
  if (CheckCall(
          Connection(short_timeout).Call<v1::DaemonStatus>(v1::GetStatusRequest()).status())) {
    RemoveMemo(FrozenMemo(options));
  }
}

bool Entry::Find(const std::string& source, CompileKey compile_key, Use use) {
  report_ = NewReport(options_.default_namespace, source, start_);
  compile_key_ = std::move(compile_key);
  if (!usable_) return false;
  const absl::Time deadline = absl::Now() + MaxWait();
  for (int waits = 0; !Fetch(use); ++waits) {
    if (!usable_ || has_wrong_ || waits == kMaxWaits || !WaitOrLease(deadline)) return false;
  }
  return true;
}

bool Entry::Fetch(Use use) {
  outdated_.clear();
  bool taken = false;
  std::optional<v1::Entry> found = FetchOne(compile_key_.key, use, taken);
  if (taken || !found) return taken;

  // An unusable value may hide a usable one in a namespace that is searched later.
  std::string own = options_.default_namespace;
  if (own.empty()) {
    const auto daemon = connection_.Call<v1::DaemonStatus>(v1::GetStatusRequest());
    if (!CheckCall(daemon.status())) return false;
    own = daemon->home_namespace();
  }
  if (found->key().namespace_() != own) {
    Words later = connection_.ReadNamespaces().value_or(Words());
    const auto first = std::ranges::find(later, found->key().namespace_());
    later.erase(later.begin(), first == later.end() ? first : first + 1);
    std::erase(later, own);
    later.push_back(own);
    v1::Key key = compile_key_.key;
    for (const std::string& name : later) {
      key.set_namespace_(name);
      found = FetchOne(key, use, taken);
      if (taken || !usable_) return taken;
    }
  }
  own_namespace_ = own;
  unusable_checksum_ = found ? found->checksum() : 0;
  return false;
}

// Not through `client_`, so that a hit and its report take one connection.
absl::Status Entry::Download(const v1::Key& key, v1::Entry& entry, std::string& bytes) {
  KC_ASSIGN_OR_RETURN(v1::GetRequest request,
                      MakeGetRequest(key, {.fields = compile_key_.fields}, connection_));
  request.set_accept_zstd(false);
  request.set_reports_saving(true);
  return connection_.Stream<v1::GetResponse>(request, [&](const v1::GetResponse& part) {
    if (part.has_entry()) entry = part.entry();
    for (const v1::Chunk& chunk : part.chunks()) bytes += chunk.data();
    return absl::OkStatus();
  });
}

std::optional<v1::Entry> Entry::FetchOne(const v1::Key& key, Use use, bool& taken) {
  v1::Entry entry;
  std::string bytes;
  const absl::Status call = Download(key, entry, bytes);
  if (absl::IsNotFound(call) || absl::IsDataLoss(call) || !CheckCall(call)) return std::nullopt;

  const absl::StatusOr<Choice> choice = Choose(entry, bytes, start_, use);
  if (!CheckCall(choice.status())) return std::nullopt;
  taken = choice->taken;
  if (!choice->has_fresh || choice->has_wrong) outdated_.push_back(entry);
  has_wrong_ |= choice->has_wrong;
  if (taken) AddSpan(report_, v1::LOADING, compile_key_.key, start_);
  *report_.add_outcomes() = choice->outcome;
  Report();
  return entry;
}

bool Entry::WaitOrLease(absl::Time deadline) {
  if (IsKnownUncacheable()) return false;
  v1::Key key = compile_key_.key;
  key.set_namespace_(own_namespace_);
  LeaseOptions options{.max_wait = std::max(deadline - absl::Now(), absl::Milliseconds(1)),
                       .unusable_checksum = unusable_checksum_};
  std::set<std::string> holders;
  options.on_wait = [&](std::string_view holder) {
    if (!holder.empty()) holders.emplace(holder);
  };
  const absl::Time asked = absl::Now();
  absl::StatusOr<Lease> lease = client_.AcquireLease(key, options);
  if (!holders.empty()) {
    AddSpan(report_, v1::WAITING, key, asked).set_holder(FitText(*holders.begin(), kMaxPlaceSize));
  }
  if (!CheckCall(lease.status())) return false;
  // One holder who stores nothing may have been killed. If it could not store anything, or a second
  // did not either, then the rest gain nothing by taking turns, and each passes the lease on.
  if (holders.size() > 1 || IsKnownUncacheable()) lease->Release();
  lease_ = *std::move(lease);
  return lease_->state() == Lease::State::kReady;
}

bool Entry::IsKnownUncacheable() const {
  return ReadMemo(UncacheableMemo(compile_key_.key)) == compile_key_.key.name();
}

void Entry::NoteUncacheable() {
  const std::string& name = compile_key_.key.name();
  if (!name.empty()) WriteMemo(UncacheableMemo(compile_key_.key), name);
}

void Entry::Publish(Variant variant, absl::Duration cost) {
  if (IsKnownUncacheable()) RemoveMemo(UncacheableMemo(compile_key_.key));
  if (RefreshStart() > 0) variant.set_refreshed(SecondsNow());
  const std::string bytes = variant.SerializeAsString();
  v1::File file;
  file.set_path(
      HexDigest(variant.record().SerializeAsString() + variant.message_style()).substr(0, 16));
  file.set_size(bytes.size());
  const auto put = [&](const v1::Key& key, uint32_t max_variants) {
    const auto produce = [&](ByteSink sink) { return sink(bytes); };
    const PutOptions options{
        .cost = cost, .fields = compile_key_.fields, .max_variants = max_variants};
    return client_.PutStream(key, {&file, 1}, produce, options).status();
  };

  bool is_stored = false;
  for (const v1::Entry& old : outdated_) {
    // Variants that others have added since then stay.
    const auto current = client_.Describe(old.key());
    if (!CheckCall(current.status())) return;
    const bool is_same = *current && (*current)->checksum() == old.checksum();
    const absl::Status status = put(old.key(), is_same ? 1 : kMaxVariants);
    is_stored |= old.key().namespace_() == own_namespace_;
    if (absl::IsPermissionDenied(status) && RefreshStart() > 0) {
      fmt::print(stderr, "kerncache: cannot refresh {} in namespace {}, which you may not write\n",
                 Quote(old.key().name()), Quote(old.key().namespace_()));
    }
  }
  if (!is_stored) CheckCall(put(compile_key_.key, kMaxVariants));
  lease_.reset();
}

void Entry::GiveUp() {
  if (has_wrong_) {
    for (const v1::Entry& old : outdated_) client_.Delete(old.key()).IgnoreError();
  }
  lease_.reset();
}

void Entry::CountBypass(const std::string& name, std::string_view reason, bool is_compile) {
  v1::ReportRequest::Outcome& outcome = *report_.add_outcomes();
  outcome.mutable_key()->set_namespace_(options_.default_namespace);
  outcome.mutable_key()->set_kind(kKind);
  outcome.mutable_key()->set_name(name.empty() ? "compiler" : FitText(name, kMaxReasonSize));
  outcome.set_bypass(FitText(std::string(reason), kMaxReasonSize));
  if (is_compile) AddSpan(report_, v1::COMPILING, outcome.key(), start_);
  Report();
}

void Entry::CountCompile() {
  AddSpan(report_, v1::COMPILING, compile_key_.key, start_);
  Report();
}

void Entry::Report() {
  if (usable_) CheckCall(connection_.Call<v1::ReportResponse>(report_).status());
  report_.clear_outcomes();
  report_.clear_spans();
}

bool Entry::CheckCall(const absl::Status& status) {
  if (absl::IsDeadlineExceeded(status)) WriteMemo(FrozenMemo(options_), options_.endpoint);
  // The daemon is too old. A build has many compiles, and only the first of them says so.
  if (absl::IsFailedPrecondition(status) &&
      CreateMemo("reported-" + HexDigest(options_.run_id + std::string(Message(status))))) {
    fmt::print(stderr, "kerncache: {}; compiling locally\n", Message(status));
  }
  usable_ &= status.ok();
  return status.ok();
}

}  // namespace kerncache::cc
