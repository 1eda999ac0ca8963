#include "server/cache/activity/run.h"

#include "common/sha256.h"
#include "common/time.h"
#include "common/units.h"
#include "server/cache/activity/timeline.h"
#include "server/cache/requests.h"
#include "server/store/encoding.h"

namespace kerncache::cache {
namespace {

// Past the first limit, a run's lookups are kept without their fields, and its spans only if long.
constexpr size_t kFullDetailBytes = 2 * kMiB;
constexpr size_t kMaxDetailBytes = 3 * kMiB;
constexpr absl::Duration kLongSpan = absl::Seconds(1);
constexpr size_t kMaxHeldBytesPerUser = 8 * kMiB;

}  // namespace

uint64_t LookupId(const v1::Key& key) {
  v1::Key plain = key;
  plain.clear_namespace_();
  if (plain.kind() == kDefaultKind) plain.clear_kind();
  return store::DecodeNumber(Sha256(store::EncodeKey(plain)));
}

v1::Key KeyAskedFor(v1::Key last_tried, const v1::GetRequest& request) {
  if (request.key().has_rank()) last_tried.set_rank(request.key().rank());
  return last_tried;
}

Run::Run(v1::Run summary, HeldBytes held)
    : id_(summary.id()),
      label_(summary.label()),
      held_(std::move(held)),
      summary_(std::move(summary)),
      saving_(FromProto(summary_.saved()), FromProto(summary_.last_time())) {}

Run::~Run() { TakeDetails(); }

v1::Run Run::summary() const {
  const absl::MutexLock lock(&mu_);
  v1::Run summary = summary_;
  *summary.mutable_saved() = ToProto(saving_.total());
  *summary.mutable_duration() = ToProto(std::max(
      FromProto(summary.last_time()) - FromProto(summary.start_time()), absl::ZeroDuration()));
  return summary;
}

absl::Time Run::last_call() const {
  const absl::MutexLock lock(&mu_);
  return FromProto(summary_.last_time());
}

void Run::NoteCall(absl::Time now) {
  const absl::MutexLock lock(&mu_);
  *summary_.mutable_last_time() = ToProto(now);
}

void Run::NoteHit(const v1::Key& key, const Fields& fields) {
  const absl::MutexLock lock(&mu_);
  summary_.set_hits(summary_.hits() + 1);
  AddLookup(key, fields, &Seen::hit, [](auto& lookup, auto&) { lookup.set_was_hit(true); });
}

void Run::NoteMiss(const Miss& miss) {
  const absl::MutexLock lock(&mu_);
  if (miss.report().has_bypass()) {
    summary_.set_bypasses(summary_.bypasses() + 1);
  } else {
    summary_.set_misses(summary_.misses() + 1);
    if (miss.has_report() && summary_.hits() > 0) summary_.set_hits(summary_.hits() - 1);
  }
  const auto fill = [&](RunDetails::Lookup& lookup, Seen& seen) {
    *lookup.mutable_miss() = miss;
    lookup.mutable_miss()->clear_request();
    if (!miss.has_report() && !miss.request().reports_saving())
      seen.missed = FromProto(miss.time());
  };
  AddLookup(KeyAskedFor(*miss.tried().rbegin(), miss.request()), miss.request().fields(),
            miss.has_report() ? &Seen::report : &Seen::miss, fill);
}

void Run::NotePut(const v1::PutHeader& header, absl::Time now) {
  RunDetails::Span span;
  const absl::MutexLock lock(&mu_);
  AddLookup(header.key(), {}, &Seen::put, [&](RunDetails::Lookup& lookup, const Seen& seen) {
    lookup.set_was_put(true);
    const absl::Duration length = std::min(FromProto(header.cost()), now - seen.missed);
    if (length <= absl::ZeroDuration()) return;
    span.set_lookup(lookup.id());
    span.set_activity(v1::COMPILING);
    span.set_start(absl::ToUnixMicros(now - length));
    span.set_length(absl::ToInt64Microseconds(length));
  });
  if (span.lookup() != 0) AddSpan(std::move(span));
}

void Run::NoteWait() {
  const absl::MutexLock lock(&mu_);
  summary_.set_waits(summary_.waits() + 1);
}

void Run::NoteSpans(const v1::ReportRequest& report) {
  if (report.spans().empty()) return;
  const v1::Process& process = report.process();
  const uint64_t id = static_cast<uint64_t>(absl::ToUnixMicros(FromProto(process.start_time())))
                          << 22U |
                      process.pid();
  const absl::MutexLock lock(&mu_);
  if (Reserve(process.ByteSizeLong(), span_bytes_, kMaxDetailBytes)) {
    (*collected().details.mutable_processes())[id] = process;
  }
  for (const v1::Span& given : report.spans()) {
    RunDetails::Span span;
    span.set_process(id);
    if (given.has_key()) span.set_lookup(LookupId(given.key()));
    span.set_activity(given.activity());
    span.set_start(absl::ToUnixMicros(FromProto(given.start_time())));
    span.set_length(absl::ToInt64Microseconds(FromProto(given.duration())));
    span.set_subject(given.subject());
    span.set_location(given.location());
    span.set_group(given.group());
    span.set_holder(given.holder());
    AddSpan(std::move(span));
  }
}

absl::Duration Run::NoteSaving(absl::Duration saved, const v1::Process* process, absl::Time now) {
  const absl::MutexLock lock(&mu_);
  if (process == nullptr) return saving_.Add(saved, now, now);
  return saving_.Add(FromProto(process->saved_earlier()) + saved, FromProto(process->start_time()),
                     now);
}

RunDetails Run::TakeDetails() {
  const absl::MutexLock lock(&mu_);
  if (collected_ == nullptr) return {};
  *held_ -= std::exchange(collected_->bytes, 0);
  return std::exchange(collected_->details, {});
}

void Run::SetTimes(const RunDetails& details) {
  std::array<absl::Duration, v1::Activity_ARRAYSIZE> times{};
  for (const Segment& segment : Segments(details)) {
    times[details.spans(segment.span).activity()] += segment.wall_time;
  }
  const absl::MutexLock lock(&mu_);
  *summary_.mutable_compiling() = ToProto(times[v1::COMPILING]);
  *summary_.mutable_tuning() = ToProto(times[v1::TUNING]);
  *summary_.mutable_tracing() = ToProto(times[v1::TRACING]);
  *summary_.mutable_loading() = ToProto(times[v1::LOADING]);
  *summary_.mutable_waiting() = ToProto(times[v1::WAITING]);
}

bool Run::Rest() {
  const absl::MutexLock lock(&mu_);
  if (collected_ != nullptr && collected_->bytes == 0) collected_.reset();
  return collected_ == nullptr;
}

void Run::AddLookup(const v1::Key& key, const Fields& fields, bool Seen::*flag,
                    absl::FunctionRef<void(RunDetails::Lookup&, Seen&)> fill) {
  const uint64_t id = LookupId(key);
  const auto found = collected().seen.find(id);
  const bool is_new = found == collected().seen.end();
  Seen seen = is_new ? Seen() : found->second;
  if (std::exchange(seen.*flag, true)) return;
  RunDetails::Lookup lookup;
  lookup.set_id(id);
  if (is_new) *lookup.mutable_key() = key;
  if (is_new && lookup_bytes_ < kFullDetailBytes) *lookup.mutable_fields() = fields;
  fill(lookup, seen);
  if (!Reserve(lookup.ByteSizeLong(), lookup_bytes_, kMaxDetailBytes)) return;
  collected().seen[id] = seen;
  *collected().details.add_lookups() = std::move(lookup);
}

void Run::AddSpan(RunDetails::Span span) {
  if (span.activity() == v1::COMPILING || span.activity() == v1::TUNING) {
    summary_.set_has_compiled(true);
  }
  // A job that switches the cache on by itself has begun its first span before its first call.
  const int64_t start = absl::ToUnixMicros(FromProto(summary_.start_time()));
  if (span.start() < start && start <= EndOf(span)) {
    *summary_.mutable_start_time() = ToProto(absl::FromUnixMicros(span.start()));
  }
  const bool is_long = absl::Microseconds(span.length()) >= kLongSpan;
  if (Reserve(span.ByteSizeLong(), span_bytes_, is_long ? kMaxDetailBytes : kFullDetailBytes)) {
    *collected().details.add_spans() = std::move(span);
  }
}

bool Run::Reserve(size_t bytes, size_t& used, size_t limit) {
  if (used + bytes > limit || *held_ + bytes > kMaxHeldBytesPerUser) {
    if (!std::exchange(is_partial_, true)) collected().details.set_is_partial(true);
    return false;
  }
  used += bytes;
  *held_ += bytes;
  collected().bytes += bytes;
  return true;
}

Run::Collected& Run::collected() {
  if (collected_ == nullptr) collected_ = std::make_unique<Collected>();
  return *collected_;
}

}  // namespace kerncache::cache
