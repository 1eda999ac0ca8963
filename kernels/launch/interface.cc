#include "interface.h"

#include <optional>
#include <utility>

#include "driver.h"
#include "launcher.h"
#include "table.h"

namespace launch = kerncache::launch;

namespace {

// Never destroyed, since other threads may multiply while the process ends.
launch::Table& TheTable() {
  static auto& table = *new launch::Table;
  return table;
}

}  // namespace

const char* kerncache_last_error() { return launch::LastError().c_str(); }

int kerncache_read_plan(const char* bytes, size_t size, KerncachePlan** plan) {
  std::optional<launch::Plan> read = launch::Plan::Read({bytes, size});
  if (!read)
    return Fail(launch::kUnimplemented, "the plan is malformed, or newer than this client");
  *plan = new KerncachePlan(*std::move(read));
  return 0;
}

void kerncache_free_plan(KerncachePlan* plan) { delete plan; }

uint64_t kerncache_workspace_size(const KerncachePlan* plan) { return plan->workspace_size(); }

int kerncache_load(KerncachePlan* plan, int device) {
  const launch::ContextGuard context(device);
  KC_TRY(context.status());
  return plan->Load();
}

int kerncache_launch(KerncachePlan* plan, int device, int64_t open_size,
                     const KerncacheBuffer* buffers, size_t count, void* stream) {
  KC_TRY(plan->Check(open_size, {buffers, count}));
  const void* addresses[launch::kBufferNames.size()] = {};
  for (size_t i = 0; i < std::min(count, std::size(addresses)); ++i) addresses[i] = buffers[i].data;
  const launch::ContextGuard context(device);
  KC_TRY(context.status());
  return plan->Launch(open_size, addresses, stream);
}

void kerncache_install(const KerncacheGemm* gemm, int64_t least, KerncachePlan* plan, int flags) {
  TheTable().Install(*gemm, least, plan, flags);
}

KerncacheChoice kerncache_choose(const KerncacheGemm* gemm, int device, void* stream, int phase,
                                 int carve_out) {
  return TheTable().Choose(*gemm, device, stream, phase, carve_out != 0);
}

int kerncache_run(KerncacheEntry* entry, const KerncacheGemm* gemm, int device,
                  const void* const* addresses, void* stream) {
  const launch::ContextGuard context(device);
  int code = context.status();
  if (code == 0) code = entry->plan->Launch(launch::OpenSizeOf(*gemm), addresses, stream);
  if (code != 0) TheTable().Retire(*entry, *gemm);
  return code;
}

int kerncache_try(KerncacheEntry* entry, const KerncacheGemm* gemm, int device,
                  const void* const* addresses, void* stream, bool (*baseline)(void*),
                  void* argument) {
  const launch::ContextGuard context(device);
  launch::Trial trial;
  const int code = trial.Queue(
      stream, [&] { return entry->plan->Launch(launch::OpenSizeOf(*gemm), addresses, stream); },
      [&] { return baseline(argument) ? 0 : Fail(launch::kInternal, "PyTorch's kernel failed"); });
  code == 0 ? TheTable().AwaitVerdict(*entry, std::move(trial)) : TheTable().Retire(*entry, *gemm);
  return code;
}

void kerncache_retire(KerncacheEntry* entry, const KerncacheGemm* gemm) {
  TheTable().Retire(*entry, *gemm);
}

size_t kerncache_take_usage(int64_t owner, KerncacheUsage* usage, size_t capacity) {
  return TheTable().TakeUsage(owner, {usage, capacity});
}
