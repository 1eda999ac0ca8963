#include "client/cpp/connection.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/local_files.h"
#include "client/cpp/requests.h"
#include "client/cpp/settings.h"
#include "common/paths.h"
#include "common/run.h"
#include "common/text.h"
#include "common/units.h"
#include "common/version.h"
#include "fmt/core.h"
#include "google/protobuf/descriptor.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/create_channel_posix.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "grpcpp/security/credentials.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache {
namespace {

namespace pb = google::protobuf;

// Raise it, here and in the Python client, when a client comes to rely on something new.
constexpr char kOldestDaemon[] = "0.2.0";

absl::Status CheckDaemonVersion(const std::string& endpoint, const std::string& version) {
  if (!IsOlderVersion(version, kOldestDaemon)) return absl::OkStatus();
  return absl::FailedPreconditionError(fmt::format(
      "the daemon at {} is kerncached {}, and this client needs {} or later: have its admin "
      "upgrade "
      "and restart it or, if it is your own, run `kerncache stop` once its jobs have ended",
      endpoint, Printable(version), kOldestDaemon));
}

grpc::ChannelArguments ChannelArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(64 * kMiB);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A new session must not inherit the last one's back-off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return arguments;
}

// An empty file counts as none.
absl::StatusOr<std::string> ReadPem(const std::string& path, std::string_view variable) {
  if (path.empty()) return "";
  absl::StatusOr<std::string> text = ReadSmallFile(path);
  KC_RETURN_IF_ERROR(WithContext(text.status(), variable));
  if (!text->empty() && text->find("-----BEGIN ") == std::string::npos) {
    return absl::InvalidArgumentError(fmt::format("{}: {} is not PEM", variable, Quote(path)));
  }
  return text;
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> TcpCredentials(
    const ClientOptions& options) {
  if (options.plaintext) return grpc::InsecureChannelCredentials();
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return absl::InvalidArgumentError("KERNCACHE_TLS_CERT and KERNCACHE_TLS_KEY go together");
  }
  grpc::SslCredentialsOptions tls;
  KC_ASSIGN_OR_RETURN(tls.pem_root_certs, ReadPem(options.tls_ca, "KERNCACHE_TLS_CA"));
  KC_ASSIGN_OR_RETURN(tls.pem_cert_chain, ReadPem(options.tls_cert, "KERNCACHE_TLS_CERT"));
  KC_ASSIGN_OR_RETURN(tls.pem_private_key, ReadPem(options.tls_key, "KERNCACHE_TLS_KEY"));
  if (tls.pem_cert_chain.empty() != tls.pem_private_key.empty()) {
    return absl::InvalidArgumentError("KERNCACHE_TLS_CERT or KERNCACHE_TLS_KEY is an empty file");
  }
  return grpc::SslCredentials(tls);
}

absl::StatusOr<std::string> MethodTaking(const pb::Descriptor& request_type) {
  const pb::FileDescriptor& file = *request_type.file();
  for (int s = 0; s < file.service_count(); ++s) {
    const pb::ServiceDescriptor& service = *file.service(s);
    for (int m = 0; m < service.method_count(); ++m) {
      if (service.method(m)->input_type() == &request_type) {
        return fmt::format("/{}/{}", service.full_name(), service.method(m)->name());
      }
    }
  }
  return absl::InternalError(fmt::format("no method takes {}", request_type.full_name()));
}

// Calls that only inspect do not start a run, so they carry no run identity.
bool BelongsToRun(std::string_view method) {
  if (method.ends_with("Tune")) return true;
  return method.starts_with("/kerncache.v1.Cache/") && !method.ends_with("/List") &&
         !method.ends_with("/Describe");
}

}  // namespace

struct Connection::Session {
  std::string endpoint;
  std::shared_ptr<grpc::Channel> channel;
  std::string token;
  std::string run;
  std::string daemon_version;
};

// gRPC's blocking calls know only a deadline for the whole call, and none suits both 200 bytes and
// 4 GiB. So each step is started asynchronously, and then awaited with a limit of its own.
class Connection::GrpcCall final : public Rpc {
 public:
  GrpcCall(std::shared_ptr<const Session> session, const std::string& method,
           absl::Duration timeout)
      : session_(std::move(session)), timeout_(timeout) {
    if (!session_->token.empty()) {
      context_.AddMetadata("authorization", "Bearer " + session_->token);
    }
    if (!session_->run.empty() && BelongsToRun(method)) {
      context_.AddMetadata(kRunMetadata, session_->run);
    }
    // The metadata then leaves with the first request, and starting is no step to wait for.
    context_.set_initial_metadata_corked(true);
    stream_ = grpc::TemplatedGenericStub<pb::Message, pb::Message>(session_->channel)
                  .PrepareCall(&context_, method, &queue_);
    stream_->StartCall(this);
  }

  ~GrpcCall() override {
    if (!finished_) context_.TryCancel();
  }

  bool Write(const pb::Message& request) override {
    stream_->Write(request, this);
    return Await();
  }

  bool WriteLast(const pb::Message& request) override {
    stream_->WriteLast(request, grpc::WriteOptions(), this);
    return Await();
  }

  bool Read(pb::Message& response) override {
    stream_->Read(&response, this);
    if (!Await()) return false;
    answered_ = true;
    return true;
  }

  absl::Status Finish() override {
    grpc::Status status;
    stream_->Finish(&status, this);
    Await();
    finished_ = true;
    if (status.ok()) return absl::OkStatus();
    if (timed_out_) {
      return absl::DeadlineExceededError(fmt::format("the daemon at {} did not answer in {}",
                                                     session_->endpoint,
                                                     kerncache::FormatDuration(timeout_)));
    }
    absl::Status error(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
    if (absl::IsUnavailable(error)) return WithContext(error, session_->endpoint);
    return error;
  }

  void Cancel() override { context_.TryCancel(); }
  void SetTimeout(absl::Duration timeout) override { timeout_ = timeout; }

  bool answered() const { return answered_; }

 private:
  // Waits for the one step in flight, and returns whether it succeeded.
  bool Await() {
    const int64_t microseconds = absl::ToInt64Microseconds(timeout_);
    const gpr_timespec deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                               gpr_time_from_micros(microseconds, GPR_TIMESPAN));
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT) return ok;

    timed_out_ = true;
    context_.TryCancel();
    queue_.Next(&tag, &ok);
    return false;
  }

  const std::shared_ptr<const Session> session_;
  absl::Duration timeout_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<pb::Message, pb::Message>> stream_;
  bool answered_ = false;
  bool timed_out_ = false;
  bool finished_ = false;
};

std::shared_ptr<const Connection::Session> Connection::CurrentSession() {
  const absl::MutexLock lock(&mutex_);
  return session_;
}

// Runs outside the lock, so that threads do not queue up behind a frozen daemon.
absl::StatusOr<std::shared_ptr<const Connection::Session>> Connection::OpenSession() {
  KC_ASSIGN_OR_RETURN(const Endpoint endpoint, FindEndpoint(options_));
  const auto session = std::make_shared<Session>(Session{.endpoint = Printable(endpoint.name)});
  KC_ASSIGN_OR_RETURN(session->run, RunMetadata(options_));
  if (endpoint.socket.empty()) {
    KC_ASSIGN_OR_RETURN(const auto credentials, TcpCredentials(options_));
    session->channel = grpc::CreateCustomChannel(endpoint.name, credentials, ChannelArguments());
    session->token = options_.token;
  } else {
    KC_ASSIGN_OR_RETURN(LocalLogin login, LogIn(endpoint.socket, options_));
    session->channel = grpc::CreateCustomInsecureChannelFromFd(
        endpoint.name, login.socket.Release(), ChannelArguments());
    session->token = std::move(login.token);
  }
  // gRPC aborts the process on such metadata.
  if (!std::ranges::all_of(session->token, absl::ascii_isprint)) {
    return absl::InvalidArgumentError("KERNCACHE_TOKEN may hold only printable ASCII characters");
  }

  KC_ASSIGN_OR_RETURN(session->daemon_version, Handshake(session));
  if (accepts_ == Accepts::kSupportedVersions) {
    KC_RETURN_IF_ERROR(CheckDaemonVersion(session->endpoint, session->daemon_version));
  }
  const absl::MutexLock lock(&mutex_);
  return session_ = session;
}

absl::StatusOr<std::string> Connection::Handshake(std::shared_ptr<const Session> session) const {
  const v1::GetStatusRequest request;
  KC_ASSIGN_OR_RETURN(const std::string method, MethodTaking(*request.GetDescriptor()));
  GrpcCall call(std::move(session), method, options_.timeout);
  v1::DaemonStatus daemon;
  if (call.WriteLast(request)) call.Read(daemon);
  KC_RETURN_IF_ERROR(call.Finish());
  return daemon.version();
}

absl::StatusOr<std::shared_ptr<const Connection::Session>> Connection::CurrentOrNewSession() {
  if (std::shared_ptr<const Session> session = CurrentSession()) return session;
  return OpenSession();
}

absl::StatusOr<std::string> Connection::Token() {
  KC_ASSIGN_OR_RETURN(const auto session, CurrentOrNewSession());
  return session->token;
}

absl::StatusOr<std::string> Connection::DaemonVersion() {
  KC_ASSIGN_OR_RETURN(const auto session, CurrentOrNewSession());
  return session->daemon_version;
}

absl::StatusOr<std::vector<std::string>> Connection::ReadNamespaces() {
  {
    const absl::MutexLock lock(&mutex_);
    if (read_namespaces_) return *read_namespaces_;
  }
  std::vector<std::string> readable;
  std::string warnings;
  for (const std::string& name : options_.read_namespaces) {
    KC_RETURN_IF_ERROR(CheckUtf8("the namespace", name));
    if (options_.skip_unreadable) {
      KC_RETURN_IF_ERROR(
          Token().status());  // A daemon that is not trusted is no namespace's fault.
      v1::DescribeRequest probe;
      probe.mutable_key()->set_namespace_(name);
      probe.mutable_key()->set_name("probe");
      const absl::Status status = Call<v1::Entry>(probe).status();
      if (absl::IsPermissionDenied(status) || absl::IsInvalidArgument(status)) {
        warnings += fmt::format("kerncache: ignoring {} in KERNCACHE_READ_NAMESPACES: {}\n",
                                Quote(name), Printable(Message(status)));
        continue;
      }
      if (!absl::IsNotFound(status)) KC_RETURN_IF_ERROR(status);
    }
    readable.push_back(name);
  }
  const absl::MutexLock lock(&mutex_);
  if (!read_namespaces_) std::fputs(warnings.c_str(), stderr);
  read_namespaces_ = readable;
  return readable;
}

absl::Status Connection::Invoke(
    const pb::Descriptor& request_type,
    absl::FunctionRef<absl::Status(const std::shared_ptr<Rpc>&)> use_call) {
  KC_ASSIGN_OR_RETURN(const std::string method, MethodTaking(request_type));
  if (const std::shared_ptr<const Session> session = CurrentSession()) {
    const auto call = std::make_shared<GrpcCall>(session, method, options_.timeout);
    absl::Status status = use_call(call);
    const bool session_has_expired = absl::IsUnauthenticated(status) || absl::IsUnavailable(status);
    if (!session_has_expired || call->answered()) return status;
  }
  KC_ASSIGN_OR_RETURN(const std::shared_ptr<const Session> session, OpenSession());
  return use_call(std::make_shared<GrpcCall>(session, method, options_.timeout));
}

absl::Status Connection::Exchange(const pb::Message& request, pb::Message& response,
                                  absl::FunctionRef<absl::Status()> on_response,
                                  std::optional<absl::Duration> timeout) {
  return Invoke(*request.GetDescriptor(), [&](const std::shared_ptr<Rpc>& rpc) {
    rpc->WriteLast(request);
    if (timeout) rpc->SetTimeout(*timeout);
    while (rpc->Read(response)) KC_RETURN_IF_ERROR(on_response());
    return rpc->Finish();
  });
}

}  // namespace kerncache
