// How report_getenv.c speaks to the tracer: it asks whether this path exists, with a variable's
// name appended. Once, as it is loaded, it appends nothing.

#ifndef KERNCACHE_CLIENT_CC_REPORT_GETENV_H_
#define KERNCACHE_CLIENT_CC_REPORT_GETENV_H_

#define KERNCACHE_GETENV_PATH "/proc/kerncache/getenv/"

#endif  // KERNCACHE_CLIENT_CC_REPORT_GETENV_H_
