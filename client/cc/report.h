// What a compile tells the daemon of its time, for `kerncache report`.

#ifndef KERNCACHE_CLIENT_CC_REPORT_H_
#define KERNCACHE_CLIENT_CC_REPORT_H_

#include <string>

#include "absl/time/time.h"
#include "kerncache/v1/cache.pb.h"

namespace kerncache::cc {

// Names this process after its source, if it has one.
v1::ReportRequest NewReport(const std::string& space, const std::string& source, absl::Time start);

// The span ends now.
v1::Span& AddSpan(v1::ReportRequest& report, v1::Activity activity, const v1::Key& key,
                  absl::Time start);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_REPORT_H_
