// kerncache tune

#include <cstdio>
#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands.h"
#include "client/cli/gemm_output.h"
#include "client/cli/tables/problems.h"
#include "common/text.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/core.h"
#include "kernels/names.h"
#include "kernels/presets.h"

namespace kerncache::cli {
namespace {

constexpr size_t kMaxFileSize = 4 * kMiB;
constexpr int kRanksShown = 10;

struct TuneArguments {
  std::string shape;
  std::string from;
  std::vector<int64_t> m;
  uint32_t batch = 1;
  ProblemSpec spec;
  std::string configs;
  std::string gpu_model;
  bool refine = false;
  bool no_wait = false;
};

// Passes the file's text to `parse`, and names the file in any error.
template <typename Parse>
auto ParseFile(const std::string& path, Parse parse) -> decltype(parse("")) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxFileSize + 1, '\0');
  text.resize(file.read(text.data(), text.size()).gcount());
  if (file.good()) return absl::InvalidArgumentError(Quote(path) + " is larger than 4 MiB");
  if (!file.eof())
    return absl::InvalidArgumentError(ErrnoError("cannot read " + Quote(path)).message());
  auto parsed = parse(text);
  KC_RETURN_IF_ERROR(WithContext(parsed.status(), Printable(path)));
  return parsed;
}

absl::StatusOr<std::vector<v1::Problem>> ProblemsOf(const TuneArguments& args) {
  ProblemSpec spec = args.spec;
  spec.batch = args.batch;
  if (args.shape.empty() == args.from.empty()) {
    return absl::InvalidArgumentError(
        "give either a shape, such as 4096x4096x4096, or --from FILE");
  }
  if (!args.from.empty()) {
    if (!args.m.empty())
      return absl::InvalidArgumentError("--m goes with a shape, not with --from");
    return ParseFile(args.from, [&](std::string_view text) { return ParseProblems(text, spec); });
  }

  // With --m, the shape may be written Mx4096x4096.
  const bool open = !args.m.empty() && (args.shape[0] == 'M' || args.shape[0] == 'm');
  KC_RETURN_IF_ERROR(ParseShape(open ? "0" + args.shape.substr(1) : args.shape, spec));
  std::vector<v1::Problem> problems;
  for (const int64_t m : args.m.empty() ? std::vector{spec.m} : args.m) {
    spec.m = m;
    KC_ASSIGN_OR_RETURN(problems.emplace_back(), MakeProblem(spec));
  }
  return problems;
}

absl::StatusOr<std::vector<v1::TuneRequest>> RequestsOf(const TuneArguments& args) {
  std::vector<v1::Config> configs;
  if (const std::vector<v1::Config>* preset = Preset(args.configs)) {
    configs = *preset;
  } else if (!args.configs.empty()) {
    KC_ASSIGN_OR_RETURN(configs, ParseFile(args.configs, ParseConfigs));
  }
  KC_ASSIGN_OR_RETURN(const std::vector<v1::Problem> problems, ProblemsOf(args));
  std::vector<v1::TuneRequest> requests;
  for (const v1::Problem& problem : problems) {
    v1::TuneRequest& request = requests.emplace_back();
    *request.mutable_problem() = problem;
    request.mutable_configs()->Assign(configs.begin(), configs.end());
    request.set_gpu_model(args.gpu_model);
    request.set_refine(args.refine);
    request.set_no_wait(args.no_wait);
  }
  return requests;
}

void PrintEventAsJson(v1::TuneEvent event) {
  if (event.has_result()) {
    for (v1::Plan::Step& step : *event.mutable_result()->mutable_plan()->mutable_steps()) {
      step.clear_cubin();
      step.clear_argument();
      step.clear_patches();
    }
  }
  PrintJson(event);
}

std::string Origin(const v1::TuneEvent& event) {
  const v1::TuneResult& result = event.result();
  if (event.has_job()) return fmt::format("job {}", event.job().id());
  if (event.hit()) return "hit";
  return fmt::format("miss, tuned in {} ({} compiled, {} timed)",
                     kerncache::FormatDuration(FromProto(result.tuning_time())), result.compiled(),
                     result.measured());
}

std::string Verdict(const v1::TuneResult& result) {
  if (result.timings().empty()) return "";
  const double ours = result.timings(0).microseconds(), cublas = result.cublas_microseconds();
  if (cublas == 0) return fmt::format("; {:.1f} us", ours);
  return fmt::format("; {:.1f} us, {:.2f}x {}{}", ours, cublas / ours, BaselineName(result),
                     result.plan().prefer_cublas() ? ", which is served" : "");
}

absl::StatusOr<v1::TuneEvent> TuneWithProgress(const v1::TuneRequest& request,
                                               const Client& client) {
  Progress progress;
  return client.Tune(request, [&](const v1::Job& job) {
    progress.Show(fmt::format("Tuning {}: {}", ProblemName(job.problem()), FormatProgress(job)));
  });
}

// Queues the requests, so that all GPUs have work, and returns for each whether it missed.
std::vector<bool> QueueAll(std::vector<v1::TuneRequest> requests, const Client& client) {
  std::vector<bool> missed(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].set_no_wait(true);
    const absl::StatusOr<v1::TuneEvent> event = client.Tune(requests[i]);
    if (!event.ok()) break;  // It is reported in its turn.
    missed[i] = !event->hit();
  }
  return missed;
}

// Whether the next problem could fare better.
bool IsAboutOneProblem(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status) ||
         absl::IsAborted(status) || absl::IsInternal(status);
}

absl::Status Tune(const TuneArguments& args, Context& context) {
  KC_ASSIGN_OR_RETURN(const std::vector<v1::TuneRequest> requests, RequestsOf(args));
  const bool several = requests.size() > 1;
  const std::vector<bool> missed = several && !args.no_wait ? QueueAll(requests, context.client)
                                                            : std::vector<bool>(requests.size());

  absl::Status first_failure;
  for (size_t i = 0; i < requests.size(); ++i) {
    const std::string name = ProblemName(requests[i].problem());
    absl::StatusOr<v1::TuneEvent> event = TuneWithProgress(requests[i], context.client);
    if (!event.ok()) {
      if (!several || !IsAboutOneProblem(event.status())) return event.status();
      fmt::print(stderr, "{}: {}\n", name, Printable(Message(event.status())));
      first_failure.Update({event.status().code(), "not every problem was tuned"});
      continue;
    }
    if (missed[i]) event->set_hit(false);
    if (context.json) {
      PrintEventAsJson(*event);
    } else {
      fmt::print("{}: {}{}\n", name, Origin(*event), Verdict(event->result()));
      if (!several)
        PrintRanking(event->result(),
                     args.configs.empty() ? kRanksShown : requests[i].configs_size());
    }
    std::fflush(stdout);
  }
  return first_failure;
}

absl::Status ParseSizes(const std::string& word, std::vector<int64_t>& sizes) {
  for (const absl::string_view part : absl::StrSplit(word, ',')) {
    if (!absl::SimpleAtoi(part, &sizes.emplace_back())) {
      return absl::InvalidArgumentError(Quote(word) + " is not a list such as 1,16,128");
    }
  }
  return absl::OkStatus();
}

}  // namespace

Command TuneCommand() {
  Command command{"tune", "Find the fastest kernel for a GEMM, on the daemon's GPU",
                  "Layout nt is A[M,K] x transpose(B[N,K]), both row-major, as in nn.Linear.\n"
                  "A time marked ~ is rough: that config did not reach the final."};
  TuneArguments& args = command.Runs(Tune);
  command.Argument("MxNxK", "The sizes", Into(args.shape)).required = false;
  command.Option("--from", "FILE", "Tune each row of a CSV file instead", Into(args.from));
  command.Option("--m", "LIST", "Tune for each of these M, such as 1,16,128",
                 [&args](const std::string& word) { return ParseSizes(word, args.m); });
  command.Option("--dtype", "TYPE", "bf16 (the default), fp16, fp32, tf32, e4m3 or e5m2",
                 Into(args.spec.dtype));
  command.Option("--layout", "LAYOUT", "nn, nt (the default), tn or tt", Into(args.spec.layout));
  command.Option("--batch", "N", "How many GEMMs", Into(args.batch));
  command.Flag("--bias", "Add a bias to each row", args.spec.bias);
  command.Option("--activation", "NAME", "relu, gelu, gelu_tanh or silu",
                 Into(args.spec.activation));
  command.Option("--epilogue", "STEPS",
                 "What follows the product, such as 'load_tile; add 0 1; store 2'",
                 Into(args.spec.epilogue));
  command.Option("--groups", "G", "Divide M among G experts, each with its own B",
                 Into(args.spec.groups));
  command.Option("--k-groups", "G", "Divide K, as in the experts' weight gradient",
                 Into(args.spec.k_groups));
  command.Option("--scaling", "KIND", "For FP8: tensor (the default), row or block",
                 Into(args.spec.scaling));
  command.Option("--b-dtype", "TYPE", "For FP8: B's, if it is not A's", Into(args.spec.b_dtype));
  command.Option("--out-dtype", "TYPE", "For FP8: bf16 (the default), fp16 or fp32",
                 Into(args.spec.out_dtype));
  command.Flag("--fast-accum", "For FP8: sum with fewer bits", args.spec.fast_accum);
  command.Option("--configs", "FILE",
                 "Benchmark only these: a CSV file, or the preset mma or conv2d-bwd",
                 Into(args.configs));
  command.Option("--gpu", "MODEL", "Which model, as `kerncache jobs` names it",
                 Into(args.gpu_model));
  command.Flag("--refine", "Search on around the best config", args.refine);
  command.Flag("--no-wait", "Only queue the jobs", args.no_wait);
  return command;
}

}  // namespace kerncache::cli
