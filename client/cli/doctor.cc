// kerncache doctor

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/subprocess.h"
#include "client/cpp/endpoint.h"
#include "common/text.h"
#include "common/version.h"
#include "fmt/core.h"
#include "google/protobuf/struct.pb.h"
#include "kerncache/v1/admin.pb.h"
#include "kerncache/v1/tuner.pb.h"

namespace kerncache::cli {
namespace {

constexpr char kOk[] = "ok";
constexpr char kWarning[] = "warning";
constexpr char kFailed[] = "failed";

struct Finding {
  std::string check;
  std::string verdict;
  std::string detail;  // May have several lines.
  std::string remedy;
};

std::string DaemonRemedy(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kUnavailable:
      return "start one (systemctl start kerncached, or kerncached), or set KERNCACHE_ENDPOINT";
    case absl::StatusCode::kDeadlineExceeded:
      return "it is stopped or stuck: read journalctl -u kerncached, then restart it";
    case absl::StatusCode::kPermissionDenied:
      return "check the owner and the mode of the socket and of its directories";
    case absl::StatusCode::kFailedPrecondition:  // It is too old, and the message says what to do.
      return "";
    case absl::StatusCode::kUnauthenticated:
      return "set KERNCACHE_TOKEN, or KERNCACHE_TLS_CERT and KERNCACHE_TLS_KEY";
    default:
      return "check --endpoint and the KERNCACHE_ variables: kerncache --help lists them";
  }
}

Finding CheckDaemon(const absl::StatusOr<v1::DaemonStatus>& daemon) {
  if (!daemon.ok()) {
    return {"daemon", kFailed, std::string(Message(daemon.status())),
            DaemonRemedy(daemon.status().code())};
  }
  if (!daemon->warnings().empty()) {
    return {"daemon", daemon->errors().empty() ? kWarning : kFailed,
            absl::StrJoin(daemon->warnings(), "\n"), "its log says more: journalctl -u kerncached"};
  }
  if (daemon->version() != kVersion) {
    return {"daemon", kWarning,
            fmt::format("it has version {}, this command {}", daemon->version(), kVersion),
            "restart it after an upgrade: systemctl restart kerncached"};
  }
  return {"daemon", kOk,
          fmt::format("kerncached {} knows you as {}", daemon->version(), daemon->caller())};
}

Finding CheckSocket(const Endpoint& endpoint, const ClientOptions& options) {
  if (endpoint.socket.empty()) {
    if (!options.plaintext) return {"socket", kOk, endpoint.name + ", with TLS"};
    return {"socket", kWarning, endpoint.name + ", without TLS: the network can alter your code",
            "give the daemon a certificate, and unset KERNCACHE_PLAINTEXT"};
  }
  const std::string directory = endpoint.socket.parent_path();
  struct stat info {};
  if (stat(directory.c_str(), &info) == 0 && (info.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH) {
    return {"socket", kWarning, "any user can remove the sockets in " + directory,
            "chmod o-w " + directory};
  }
  return {"socket", kOk, endpoint.name + ", served by a trusted user"};
}

absl::StatusOr<v1::Key> StoreAndRemove(const Client& client) {
  v1::Key key;
  key.set_name(fmt::format("kerncache-doctor-{}", getpid()));
  KC_ASSIGN_OR_RETURN(const auto entry, client.Put(key, "probe", {.lifetime = absl::Minutes(1)}));
  KC_RETURN_IF_ERROR(client.Delete(key).status());
  return entry.key();
}

Finding CheckWriting(const Client& client) {
  const absl::StatusOr<v1::Key> key = StoreAndRemove(client);
  if (key.ok()) return {"write", kOk, "you can store in the namespace " + key->namespace_()};
  return {"write", kFailed, std::string(Message(key.status())),
          absl::IsResourceExhausted(key.status())
              ? "free disk space, unpin entries, or have the quota raised"
              : "unset KERNCACHE_NAMESPACE, or have an admin make you a writer there"};
}

Finding CheckReading(const std::string& name, const Client& client) {
  v1::Key key;
  key.set_namespace_(name);
  key.set_name("kerncache-doctor");
  const absl::Status status = client.Describe(key).status();
  if (status.ok()) return {"read", kOk, "you can read the namespace " + name};
  return {"read", kFailed, std::string(Message(status)),
          "drop it from KERNCACHE_READ_NAMESPACES, or have an admin make you a reader there"};
}

// A prefetch that matches nothing has the daemon list the caller's namespaces in the bucket.
Finding CheckBucket(const std::string& bucket, Connection& connection) {
  v1::PrefetchRequest request;
  request.mutable_filter()->set_config_hash("kerncache-doctor");
  const absl::Status status =
      connection.Call<v1::PrefetchProgress>(request, absl::Minutes(1)).status();
  if (status.ok()) return {"bucket", kOk, "the daemon shares through " + bucket};
  return {"bucket", kWarning, std::string(Message(status)),
          fmt::format("check {}; meanwhile the daemon serves from this node",
                      bucket.starts_with("file:") ? "the directory and its mount"
                                                  : "the S3 endpoint and credentials")};
}

Finding CheckGpus(Connection& connection) {
  const auto tuner = connection.Call<v1::ListJobsResponse>(v1::ListJobsRequest(), absl::Minutes(1));
  if (!tuner.ok() || tuner->gpus().empty()) {
    const std::string_view reason =
        tuner.ok() ? std::string_view{tuner->unavailable_reason()} : Message(tuner.status());
    return {"gpus", kWarning, fmt::format("the daemon caches, but cannot tune GEMMs: {}", reason),
            "check its gpus setting, NVIDIA's driver, and NVRTC and cuBLAS of CUDA 12 or 13"};
  }
  std::vector<std::string> lines;
  for (const auto& gpu : tuner->gpus()) {
    lines.push_back(fmt::format("{}: {}", gpu.index(), gpu.model()));
    if (!gpu.pci_bus_id().empty()) lines.back() += " at " + gpu.pci_bus_id();
    if (!gpu.unavailable_reason().empty()) lines.push_back(gpu.unavailable_reason());
  }
  if (std::ssize(lines) == tuner->gpus_size()) return {"gpus", kOk, absl::StrJoin(lines, "\n")};
  return {"gpus", kWarning, absl::StrJoin(lines, "\n"),
          "see nvidia-smi --query --display=COMPUTE, or list the GPUs to tune on in the daemon's "
          "gpus setting"};
}

Finding CheckPython(const std::string& python) {
  Progress progress;
  progress.Show("Checking the Python environment");
  const absl::StatusOr<Outcome> outcome = RunProgram({python, "-m", "kerncache"}, absl::Minutes(3));
  if (!outcome.ok()) {
    return {"python", kFailed, std::string(Message(outcome.status())),
            "activate your workers' environment, or name its interpreter with --python"};
  }
  if (outcome->output.empty()) {
    return {"python", kFailed, outcome->errors, python + " -m pip install kerncache-*.whl"};
  }
  return {"python", outcome->succeeded ? kOk : kFailed, outcome->output};
}

std::vector<Finding> RunChecks(const std::string& python, Context& context) {
  const ClientOptions& options = context.connection.options();
  const auto daemon = context.connection.Call<v1::DaemonStatus>(v1::GetStatusRequest());
  std::vector<Finding> findings = {CheckDaemon(daemon)};
  if (const absl::StatusOr<Endpoint> endpoint = FindEndpoint(options);
      daemon.ok() && endpoint.ok()) {
    findings.push_back(CheckSocket(*endpoint, options));
    findings.push_back(CheckWriting(context.client));
    for (const std::string& name : options.read_namespaces) {
      findings.push_back(CheckReading(name, context.client));
    }
    if (!daemon->remote().empty())
      findings.push_back(CheckBucket(daemon->remote(), context.connection));
    findings.push_back(CheckGpus(context.connection));
  }
  findings.push_back(CheckPython(python));
  return findings;
}

void PrintAsJson(const std::vector<Finding>& findings) {
  google::protobuf::Struct report;
  google::protobuf::ListValue& list = *(*report.mutable_fields())["checks"].mutable_list_value();
  for (const Finding& finding : findings) {
    auto& fields = *list.add_values()->mutable_struct_value()->mutable_fields();
    fields["check"].set_string_value(finding.check);
    fields["verdict"].set_string_value(finding.verdict);
    fields["detail"].set_string_value(finding.detail);
    fields["remedy"].set_string_value(finding.remedy);
  }
  PrintJson(report);
}

void PrintAsTable(const std::vector<Finding>& findings) {
  Table table({"", "", ""});
  for (Finding finding : findings) {
    for (const absl::string_view line : absl::StrSplit(finding.detail, '\n', absl::SkipEmpty())) {
      table.Add({std::exchange(finding.verdict, ""), std::exchange(finding.check, ""),
                 std::string{line}});
    }
    if (!finding.remedy.empty()) {
      table.Add({finding.verdict, finding.check, "To mend: " + finding.remedy});
    }
  }
  table.Print();
}

struct DoctorArguments {
  std::string python = "python3";
};

absl::Status Doctor(const DoctorArguments& args, Context& context) {
  const std::vector<Finding> findings = RunChecks(args.python, context);
  context.json ? PrintAsJson(findings) : PrintAsTable(findings);
  const int64_t failed = std::ranges::count(findings, std::string(kFailed), &Finding::verdict);
  if (failed == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(FormatCount(failed, "check failed", "checks failed"));
}

}  // namespace

Command DoctorCommand() {
  Command command{"doctor", "Check the daemon, your access, the GPUs and the Python plug-in",
                  "Run it as the user, and in the environment, of the workers. Exits with 3 if a "
                  "check fails."};
  command.restarts_own_daemon = false;
  DoctorArguments& args = command.Runs(Doctor);
  command.Option("--python", "PROGRAM", "The workers' interpreter (default: python3)",
                 Into(args.python));
  return command;
}

}  // namespace kerncache::cli
