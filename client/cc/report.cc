#include "client/cc/report.h"

#include <unistd.h>

#include "client/cpp/settings.h"
#include "common/run.h"
#include "common/time.h"

namespace kerncache::cc {

v1::ReportRequest NewReport(const std::string& space, const std::string& source, absl::Time start) {
  v1::ReportRequest report;
  report.set_namespace_(space);
  v1::Process& process = *report.mutable_process();
  process.set_pid(getpid());
  *process.mutable_start_time() = ToProto(start);
  process.set_name(FitText(source, kMaxPlaceSize));
  return report;
}

v1::Span& AddSpan(v1::ReportRequest& report, v1::Activity activity, const v1::Key& key,
                  absl::Time start) {
  v1::Span& span = *report.add_spans();
  span.set_activity(activity);
  *span.mutable_start_time() = ToProto(start);
  *span.mutable_duration() = ToProto(std::max(absl::Now() - start, absl::ZeroDuration()));
  *span.mutable_key() = key;
  span.set_subject(report.process().name());
  return span;
}

}  // namespace kerncache::cc
