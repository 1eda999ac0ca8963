// Which programs a compiler is made of, as a trace of it shows.

#ifndef KERNCACHE_CLIENT_CC_PROGRAMS_H_
#define KERNCACHE_CLIENT_CC_PROGRAMS_H_

#include <map>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "client/cc/known_files.h"
#include "client/cc/process.h"
#include "client/cc/stored.pb.h"
#include "client/cc/trace.pb.h"

namespace kerncache::cc {

// Fills in a toolchain's parts and witnesses. An error gives the reason why nothing that this
// compiler makes can be cached.
class Programs {
 public:
  // The toolchain must outlive it.
  explicit Programs(Toolchain* toolchain) : toolchain_(*toolchain) {}

  // Adds all that a compiler has run and read while it preprocessed `source`.
  absl::Status AddCompiler(const Trace& trace, const std::string& source,
                           const std::string& preprocessor);

  // Adds the program that a search for `name` finds, if any, and returns its path.
  absl::StatusOr<std::string> AddProgram(const std::string& name, const std::string& search_path,
                                         Toolchain::Part::Role role);

  // Adds what a trace shows to have been run or read, except for `source`.
  absl::Status AddTrace(const Trace& trace, const std::string& source);

  absl::Status AddFile(const std::string& path, Toolchain::Part::Role role);

  // The toolchain holds only while the same thing is at that path.
  void Watch(const std::string& path, bool is_listed = false);

  // Whether a script or a program stands before one of the compiler's own. What that does can
  // change without any file changing.
  bool has_front() const { return has_front_; }

  // Of the content of all the files, and of how fronts have changed commands.
  std::string digest() const;

 private:
  absl::Status AddChanges(const Trace::Program& given, const Trace::Program& passed);

  Toolchain& toolchain_;
  KnownFiles known_files_;
  std::map<FileId, Toolchain::Part*> parts_;
  std::set<std::string> watched_;
  std::set<std::string> digests_;
  bool has_front_ = false;
};

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_PROGRAMS_H_
