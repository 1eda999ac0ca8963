#ifndef KERNCACHE_CLIENT_CLI_REPORT_PAGE_FILES_H_
#define KERNCACHE_CLIENT_CLI_REPORT_PAGE_FILES_H_

#include <span>

#include "common/source_file.h"

namespace kerncache {

// The files in page/, by their names. The build writes its definition.
std::span<const SourceFile> PageFiles();

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_CLI_REPORT_PAGE_FILES_H_
