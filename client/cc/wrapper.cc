#include "client/cc/wrapper.h"

#include "absl/time/clock.h"
#include "client/cc/command_line.h"
#include "client/cc/depfile.h"
#include "client/cc/entry.h"
#include "client/cc/key.h"
#include "client/cc/outputs.h"
#include "client/cc/record.h"
#include "client/cc/scanner.h"
#include "client/cc/toolchain.h"
#include "common/status.h"

namespace kerncache::cc {
namespace {

// An error gives the reason why the object cannot be shared.
absl::StatusOr<Dependencies> RecordCompile(const Search& before, const CompileKey& compile_key,
                                           Scanner& scanner, const Words& read,
                                           absl::Time started) {
  Search search(&before.compile(), &before.toolchain());
  KC_ASSIGN_OR_RETURN(Dependencies dependencies,
                      MakeRecord(search, scanner, read, before, started));
  // There may have been a long wait between the naming and the compile.
  KC_ASSIGN_OR_RETURN(const CompileKey now, DescribeCompile(search));
  if (now.key.name() != compile_key.key.name() || !IsUpToDate(search.toolchain())) {
    return absl::AbortedError("its source, compiler or search path changed meanwhile");
  }
  return dependencies;
}

// Returns as CompileThroughCache does. An error gives the reason why nothing was done.
absl::StatusOr<std::optional<int>> CompileAndPublish(const Search& search,
                                                     const CompileKey& compile_key, Entry& entry) {
  const Compile& compile = search.compile();
  // The caller's own depfile may leave out system headers.
  KC_ASSIGN_OR_RETURN(const TemporaryFile depfile, TemporaryFile::Create(".d"));
  Words command = compile.command;
  command.insert(command.end(), {"-MD", "-MF", depfile.path(), "-MT", "object"});
  const absl::Time started = absl::Now();
  Scanner scanner(depfile.path(), compile.is_nvcc);
  KC_ASSIGN_OR_RETURN(ProcessResult result, Capture(command, Environment()));
  const absl::Duration cost = absl::Now() - started;
  if (result.status != 0) {
    entry.Release();
    Print(result.standard_output, result.standard_error);
    return result.status;
  }

  std::string rule;
  KC_RETURN_IF_ERROR(ReadFile(depfile.path(), rule));
  const Words read = ParseDepfile(rule, compile.is_nvcc);
  if (read.empty()) return absl::UnimplementedError("the compiler does not list what it reads");
  absl::StatusOr<Dependencies> made = RecordCompile(search, compile_key, scanner, read, started);
  // Without a record, no header is known to be the system's. Too long a list does no harm.
  const Words listed = made.ok() ? Listed(compile.depfile, made->record, made->locations) : read;
  KC_RETURN_IF_ERROR(WriteDepfile(compile.depfile, listed));
  Print(result.standard_output, result.standard_error);

  Variant variant;
  const absl::Status status =
      made.ok() ? ReadFile(compile.output, *variant.mutable_object()) : made.status();
  if (!status.ok()) {
    entry.Release();
    entry.CountBypass(compile_key.key.name(), Message(status));
    return 0;
  }
  *variant.mutable_record() = std::move(made->record);
  variant.set_standard_output(std::move(result.standard_output));
  variant.set_standard_error(std::move(result.standard_error));
  NoteQuotedPaths(made->locations, variant);
  entry.Publish(std::move(variant), cost);
  return 0;
}

absl::StatusOr<std::optional<int>> Serve(const Words& command, Entry& entry) {
  KC_ASSIGN_OR_RETURN(const Compile compile, ParseCompile(command));
  KC_ASSIGN_OR_RETURN(const Toolchain toolchain, FindToolchain(compile));
  Search search(&compile, &toolchain);
  KC_ASSIGN_OR_RETURN(const CompileKey compile_key, DescribeCompile(search));
  if (entry.Find(compile_key, [&](const Variant& variant) { return Restore(search, variant); }))
    return 0;
  if (!entry.is_usable()) return std::nullopt;
  return CompileAndPublish(search, compile_key, entry);
}

// What `kerncache why` calls a command that has no entry.
std::string NameOfCommand(const Words& command) {
  std::string name(BaseName(command.front()));
  for (size_t i = 1; i + 1 < command.size(); ++i) {
    if (command[i] == "-o") name.append(" -o ").append(BaseName(command[i + 1]));
  }
  return name;
}

}  // namespace

std::optional<int> CompileThroughCache(const Words& command, const ClientOptions& options) {
  // Never destroyed: the process is about to end, and shutting gRPC down would take 6 ms.
  static Entry& entry = *new Entry(options);
  const absl::StatusOr<std::optional<int>> status = Serve(command, entry);
  if (status.ok()) return *status;
  entry.Release();
  entry.CountBypass(NameOfCommand(command), Message(status.status()));
  return std::nullopt;
}

}  // namespace kerncache::cc
