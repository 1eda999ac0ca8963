// A library that is preloaded into a compiler's programs. getenv makes no system call, so the
// tracer would not otherwise see which variables they read.

#include "report_getenv.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

extern char** environ;

static void Report(const char* name) {
  char path[PATH_MAX] = KERNCACHE_GETENV_PATH;
  strncat(path, name, sizeof(path) - sizeof(KERNCACHE_GETENV_PATH));
  const int saved = errno;
  if (access(path, F_OK) != 0) errno = saved;
}

__attribute__((constructor)) static void ReportLoading(void) { Report(""); }

char* getenv(const char* name) {
  Report(name);
  const size_t size = strlen(name);
  for (char** each = environ; each != NULL && *each != NULL; ++each) {
    if (strncmp(*each, name, size) == 0 && (*each)[size] == '=') return *each + size + 1;
  }
  return NULL;
}

// No traced program gains privileges, so the two are the same.
char* secure_getenv(const char* name) { return getenv(name); }
