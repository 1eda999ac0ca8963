#include "client/cc/wrapper.h"

#include <cstdio>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "client/cc/command_line.h"
#include "client/cc/depfile.h"
#include "client/cc/entry.h"
#include "client/cc/key.h"
#include "client/cc/record.h"
#include "client/cc/toolchain.h"
#include "common/status.h"

namespace kerncache::cc {
namespace {

void Print(std::string_view standard_output, std::string_view standard_error) {
  std::fwrite(standard_output.data(), 1, standard_output.size(), stdout);
  std::fflush(stdout);
  std::fwrite(standard_error.data(), 1, standard_error.size(), stderr);
}

absl::Status WriteDepfile(const DepfileRequest& request, const Words& paths) {
  if (request.path.empty()) return absl::OkStatus();
  return ReplaceFile(request.path, FormatDepfile(request, paths));
}

Words Listed(const DepfileRequest& request, const Record& record,
             const std::vector<Location>& locations) {
  Words paths;
  for (const auto& [file, path] : locations) {
    if (request.with_system_headers || !record.files(file).system()) paths.push_back(path);
  }
  return paths;
}

// In a diagnostic, a path is followed by its line: GCC and Clang write ":12", and nvcc "(12)".
constexpr const char* kAfterPath[] = {":", "("};

void NoteQuotedPaths(const std::vector<Location>& locations, Variant& variant) {
  const std::string output = variant.standard_output() + variant.standard_error();
  for (const auto& [file, path] : locations) {
    if (output.find(path) == output.npos) continue;
    variant.mutable_record()->mutable_files(file)->set_quoted_path(path);
  }
}

absl::Status Restore(const Compile& compile, const Variant& variant,
                     const std::vector<Location>& locations) {
  const DepfileRequest& depfile = compile.depfile;
  KC_RETURN_IF_ERROR(WriteDepfile(depfile, Listed(depfile, variant.record(), locations)));
  KC_RETURN_IF_ERROR(ReplaceFile(compile.output, variant.object()));
  std::vector<std::pair<std::string, std::string>> renames;
  for (const auto& [file, path] : locations) {
    const std::string& makers = variant.record().files(file).quoted_path();
    if (makers.empty()) continue;
    for (const char* after : kAfterPath) renames.emplace_back(makers + after, path + after);
  }
  Print(absl::StrReplaceAll(variant.standard_output(), renames),
        absl::StrReplaceAll(variant.standard_error(), renames));
  return absl::OkStatus();
}

// An error gives the reason why the object cannot be shared.
absl::StatusOr<Dependencies> RecordCompile(const Search& before, const Item& item,
                                           const Words& read, absl::Time started) {
  Search search(&before.compile(), &before.toolchain());
  KC_ASSIGN_OR_RETURN(Dependencies dependencies, MakeRecord(search, read, before, started));
  // There may have been a long wait between the naming and the compile.
  KC_ASSIGN_OR_RETURN(const Item now, DescribeCompile(search));
  if (now.key.name() != item.key.name() || !StillHolds(search.toolchain())) {
    return absl::AbortedError("its source, compiler or search path changed meanwhile");
  }
  return dependencies;
}

// Returns as CompileThroughCache does. An error gives the reason why nothing was done.
absl::StatusOr<std::optional<int>> CompileAndPublish(const Search& search, const Item& item,
                                                     Entry& entry) {
  const Compile& compile = search.compile();
  // The caller's own depfile may leave out system headers.
  KC_ASSIGN_OR_RETURN(const TemporaryFile depfile, TemporaryFile::Create(".d"));
  Words command = compile.command;
  command.insert(command.end(), {"-MD", "-MF", depfile.path(), "-MT", "object"});
  const absl::Time started = absl::Now();
  KC_ASSIGN_OR_RETURN(Ending ending, Capture(command, Environment()));
  const absl::Duration cost = absl::Now() - started;
  if (ending.status != 0) {
    entry.Release();
    Print(ending.standard_output, ending.standard_error);
    return ending.status;
  }

  std::string rule;
  KC_RETURN_IF_ERROR(ReadFile(depfile.path(), rule));
  const Words read = ParseDepfile(rule, compile.is_nvcc);
  if (read.empty()) return absl::UnimplementedError("the compiler does not list what it reads");
  absl::StatusOr<Dependencies> made = RecordCompile(search, item, read, started);
  // Without a record, no header is known to be the system's. Too long a list does no harm.
  const Words listed = made.ok() ? Listed(compile.depfile, made->record, made->locations) : read;
  KC_RETURN_IF_ERROR(WriteDepfile(compile.depfile, listed));
  Print(ending.standard_output, ending.standard_error);

  Variant variant;
  const absl::Status status =
      made.ok() ? ReadFile(compile.output, *variant.mutable_object()) : made.status();
  if (!status.ok()) {
    entry.Release();
    entry.CountBypass(item.key.name(), Message(status));
    return 0;
  }
  *variant.mutable_record() = std::move(made->record);
  variant.set_standard_output(std::move(ending.standard_output));
  variant.set_standard_error(std::move(ending.standard_error));
  NoteQuotedPaths(made->locations, variant);
  entry.Publish(std::move(variant), cost);
  return 0;
}

absl::StatusOr<std::optional<int>> Serve(const Words& command, Entry& entry) {
  KC_ASSIGN_OR_RETURN(const Compile compile, ParseCompile(command));
  KC_ASSIGN_OR_RETURN(const Toolchain toolchain, FindToolchain(compile));
  Search search(&compile, &toolchain);
  KC_ASSIGN_OR_RETURN(const Item item, DescribeCompile(search));
  const bool is_hit = entry.Find(item, [&](const Variant& variant) -> absl::Status {
    KC_ASSIGN_OR_RETURN(const auto locations, CheckRecord(search, variant.record()));
    return Restore(compile, variant, locations);
  });
  if (is_hit) return 0;
  if (!entry.is_usable()) return std::nullopt;
  return CompileAndPublish(search, item, entry);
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
  Entry entry(options);
  const absl::StatusOr<std::optional<int>> status = Serve(command, entry);
  if (status.ok()) return *status;
  entry.Release();
  entry.CountBypass(NameOfCommand(command), Message(status.status()));
  return std::nullopt;
}

}  // namespace kerncache::cc
