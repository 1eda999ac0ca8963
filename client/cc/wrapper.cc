#include "client/cc/wrapper.h"

#include <sys/wait.h>

#include <algorithm>

#include "client/cc/command_line.h"
#include "client/cc/entry.h"
#include "client/cc/fresh_compile.h"
#include "client/cc/key.h"
#include "client/cc/outputs.h"
#include "client/cc/probe.h"
#include "client/cc/record.h"
#include "client/cc/tracer.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cc {
namespace {

// Returns as CompileThroughCache does. An error gives the reason why nothing was done.
absl::StatusOr<std::optional<int>> Serve(const Words& command, Entry& entry) {
  KC_ASSIGN_OR_RETURN(const Compile compile, ParseCompile(command));
  KC_ASSIGN_OR_RETURN(const Toolchain toolchain, FindToolchain(compile));
  Search search(&compile, &toolchain);
  KC_ASSIGN_OR_RETURN(const CompileKey compile_key, DescribeCompile(search));

  std::optional<absl::StatusOr<FreshCompile>> fresh;
  const auto restore = [&](const Variant& variant) { return Restore(search, variant); };
  const auto check = [&](const Variant& variant) {
    KC_RETURN_IF_ERROR(CheckRecord(search, variant.record()).status());
    if (!fresh) fresh = CompileAfresh(search, compile_key);
    KC_RETURN_IF_ERROR(fresh->status());
    const std::string difference = CompareWithStored(search, variant, **fresh);
    if (difference.empty()) return absl::OkStatus();
    fmt::print(stderr, "kerncache: check of {} failed: {}\n", Quote(compile.source), difference);
    return WrongValueError("check failed: " + difference);
  };
  const bool is_hit =
      entry.Find(compile.source, compile_key, IsChecking() ? Use(check) : Use(restore));
  if (!fresh) {
    if (is_hit) return 0;
    if (!entry.is_usable()) return std::nullopt;
    fresh = CompileAfresh(search, compile_key);
  }
  KC_ASSIGN_OR_RETURN(FreshCompile made, *std::move(fresh));
  if (!is_hit && made.variant.ok()) {
    entry.Publish(*std::move(made.variant), made.cost);
    entry.CountCompile();
  } else if (!is_hit) {
    if (PassedOnSignal() == 0 && WIFEXITED(made.status)) entry.NoteUncacheable();
    entry.GiveUp();
    if (made.status == 0) {
      entry.CountBypass(compile_key.key.name(), Message(made.variant.status()),
                        /*is_compile=*/true);
    }
  }
  return made.status;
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
  // A compiler that has failed on a signal has the last word. Otherwise the signal does.
  if (PassedOnSignal() != 0 && status.value_or(0).value_or(0) == 0) return PassedOnSignal();
  if (status.ok()) return *status;
  entry.NoteUncacheable();
  entry.GiveUp();
  const bool is_compile = std::ranges::count(command, "-c") > 0;
  entry.CountBypass(NameOfCommand(command), Message(status.status()), is_compile);
  return std::nullopt;
}

}  // namespace kerncache::cc
