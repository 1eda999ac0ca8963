#ifndef KERNCACHE_COMMON_SOURCE_FILE_H_
#define KERNCACHE_COMMON_SOURCE_FILE_H_

namespace kerncache {

// A text file that the build has put into the program.
struct SourceFile {
  const char* name;
  const char* text;
};

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_SOURCE_FILE_H_
