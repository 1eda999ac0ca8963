// The reports as pages that need no other file. Their markup, style and scripts are in page/.

#ifndef KERNCACHE_CLIENT_CLI_REPORT_PAGE_H_
#define KERNCACHE_CLIENT_CLI_REPORT_PAGE_H_

#include <string>

#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {

std::string RenderPage(const v1::RunReport& report);
std::string RenderPage(const v1::Overview& overview);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_REPORT_PAGE_H_
