#include "client/cc/fresh_compile.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cc/compare.h"
#include "client/cc/depfile.h"
#include "client/cc/embedded_paths.h"
#include "client/cc/outputs.h"
#include "client/cc/record.h"
#include "client/cc/scanner.h"
#include "client/cc/toolchain.h"
#include "client/cc/tracer.h"
#include "common/status.h"

namespace kerncache::cc {
namespace {

// Of all the paths that a compiler can put into an object.
std::string DigestOfPaths(const Compile& compile, const Words& listed) {
  return Digest(RealPath(".") + "\n" + compile.output + "\n" + absl::StrJoin(listed, "\n"));
}

// An error gives the reason why the object cannot be shared.
absl::StatusOr<Dependencies> RecordCompile(const CompileKey& compile_key, Scanner& scanner,
                                           const Finished& finished) {
  Search search(&finished.before.compile(), &finished.before.toolchain());
  KC_ASSIGN_OR_RETURN(Dependencies dependencies, MakeRecord(search, scanner, finished));
  // There may have been a long wait between the naming and the compile.
  KC_ASSIGN_OR_RETURN(const CompileKey now, DescribeCompile(search));
  if (now.key.name() != compile_key.key.name() || !IsUpToDate(search.toolchain())) {
    return absl::AbortedError("its source, compiler or search path changed meanwhile");
  }
  return dependencies;
}

// Whether a second compile gives the same. nvcc and -flto draw some names at random.
bool IsReproducible(const Compile& compile, const std::string& object) {
  const absl::StatusOr<TracedRun> run = RunTraced(compile.command, Environment());
  std::string again;
  return !run.ok() || !ReadFile(compile.output, again).ok() ||
         FindDifference(object, again, Strictness::kAll).empty();
}

}  // namespace

absl::StatusOr<FreshCompile> CompileAfresh(const Search& before, const CompileKey& compile_key) {
  const Compile& compile = before.compile();
  // The caller's own depfile may leave out system headers.
  KC_ASSIGN_OR_RETURN(const TemporaryFile depfile, TemporaryFile::Create(".d"));
  Words command = compile.command;
  command.insert(command.end(), {"-MD", "-MF", depfile.path(), "-MT", "object"});
  const absl::Time started = absl::Now();
  Scanner scanner(depfile.path(), compile.is_nvcc);
  KC_ASSIGN_OR_RETURN(TracedRun run, RunTraced(command, Environment(), /*keeps_terminal=*/true));
  FreshCompile fresh{run.trace.status(), absl::Now() - started};
  std::string rule;
  const absl::Status has_rule = ReadFile(depfile.path(), rule);
  fresh.listed = ParseDepfile(rule, compile.is_nvcc);
  if (fresh.status != 0) {
    // After most errors compilers still write their depfile. After some, Clang removes it.
    if (!has_rule.ok()) {
      unlink(compile.depfile.path.c_str());
    } else if (!fresh.listed.empty()) {
      WriteDepfile(before, Listed(before, fresh.listed)).IgnoreError();
    }
    Print(run.standard_output, run.standard_error);
    return fresh;
  }
  KC_RETURN_IF_ERROR(has_rule);
  if (fresh.listed.empty()) {
    return absl::UnimplementedError("the compiler does not list what it reads");
  }
  Variant variant;
  absl::StatusOr<Dependencies> made;
  if (absl::Status status = ReadFile(compile.output, *variant.mutable_object()); !status.ok()) {
    made = std::move(status);
  } else {
    made =
        RecordCompile(compile_key, scanner,
                      {run.trace, fresh.listed, depfile.path(), variant.object(), started, before});
  }
  KC_RETURN_IF_ERROR(
      WriteDepfile(before, made.ok() ? Listed(compile.depfile, made->record, made->locations)
                                     : Listed(before, fresh.listed)));
  Print(run.standard_output, run.standard_error);
  if (!made.ok()) {
    fresh.variant = made.status();
    return fresh;
  }
  *variant.mutable_record() = std::move(made->record);
  variant.set_standard_output(std::move(run.standard_output));
  if (!run.standard_error.empty()) variant.set_message_style(MessageStyle());
  variant.set_standard_error(std::move(run.standard_error));
  variant.set_paths(DigestOfPaths(compile, fresh.listed));
  NoteQuotedPaths(made->locations, variant);
  fresh.variant = std::move(variant);
  return fresh;
}

std::string CompareWithStored(const Search& search, const Variant& stored,
                              const FreshCompile& fresh) {
  const Compile& compile = search.compile();
  std::string object;
  if (fresh.status != 0 || !ReadFile(compile.output, object).ok()) return "the compiler fails";
  // A hit from elsewhere may have its maker's paths, which nvcc hashes and compresses.
  Strictness strictness = Strictness::kAll;
  if (stored.paths() != DigestOfPaths(compile, fresh.listed)) {
    const bool holds_paths = compile.is_cuda || HoldsPath(ElfFile::Parse(object), fresh.listed);
    strictness = holds_paths ? Strictness::kCode : Strictness::kAllButDebugData;
  }
  std::string difference = FindDifference(stored.object(), object, strictness);
  if (!difference.empty() && strictness != Strictness::kCode && !IsReproducible(compile, object)) {
    difference = FindDifference(stored.object(), object, Strictness::kCode);
  }
  return difference.empty() ? "" : "the object differs " + difference;
}

}  // namespace kerncache::cc
