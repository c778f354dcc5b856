#include "server/grpc/transport.h"

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>

#include <grpcpp/alarm.h>
#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

namespace stagepipe {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::system_clock;

// NOLINTNEXTLINE(misc-multiple-inheritance): it joins our interface to libgrpc's.
class Reactor final : public GrpcCall, public grpc::ServerGenericBidiReactor {
 public:
  // It keeps itself until gRPC is done with it.
  static std::shared_ptr<Reactor> make(grpc::GenericCallbackServerContext& context,
                                       std::atomic<int>& writes) {
    auto made = std::make_shared<Reactor>(context, writes);
    return made->self_ = made;
  }

  Reactor(grpc::GenericCallbackServerContext& context, std::atomic<int>& writes)
      : context_(context), all_writes_(writes) {
    method = context.method();
    client_left = left_.get_token();
    for (const auto& [name, value] : context.client_metadata())
      headers[{name.data(), name.size()}] = {value.data(), value.size()};
  }

  void read(OnMessage on_message) override {
    const std::scoped_lock lock(mutex_);
    if (status_) return;
    on_message_ = std::move(on_message);
    StartRead(&incoming_);
  }

  void write(GrpcMessage message, std::move_only_function<void()> on_written) override {
    std::vector<grpc::Slice> slices;
    for (Buffer& piece : message) {
      const std::span<std::byte> bytes = piece.span();
      slices.emplace_back(
          bytes.data(), bytes.size(), [](void* owner) { delete static_cast<Buffer*>(owner); },
          new Buffer(std::move(piece)));
    }
    const std::scoped_lock lock(mutex_);
    if (status_) return;
    ++all_writes_;
    outgoing_.emplace_back(grpc::ByteBuffer(slices.data(), slices.size()), std::move(on_written));
    if (outgoing_.size() == 1) go_on();
  }

  void finish(GrpcCode code, const std::string& message) override {
    const std::scoped_lock lock(mutex_);
    if (status_) return;
    status_.emplace(static_cast<grpc::StatusCode>(code), message);
    if (outgoing_.empty()) go_on();
  }

  void after(std::chrono::milliseconds time, std::function<void()> task) override {
    const std::scoped_lock lock(mutex_);
    if (status_) return;
    timer_ = std::make_unique<grpc::Alarm>();
    timer_->Set(Clock::now() + time, [task = std::move(task)](bool has_rung) {
      if (has_rung) task();
    });
  }

  void OnReadDone(bool is_read) override {
    std::unique_lock lock(mutex_);
    OnMessage on_message = std::move(on_message_);
    lock.unlock();
    const auto slices = std::make_shared<std::vector<grpc::Slice>>();
    if (!is_read || !incoming_.Dump(slices.get()).ok()) return on_message(std::nullopt);
    incoming_.Clear();
    GrpcMessage message;
    for (const grpc::Slice& slice : *slices)
      message.emplace_back(slices, std::as_writable_bytes(std::span(
                                       const_cast<std::uint8_t*>(slice.begin()), slice.size())));
    on_message(std::move(message));
  }

  void OnWriteDone(bool /*is_written*/) override {
    std::unique_lock lock(mutex_);
    std::move_only_function<void()> on_written = std::move(outgoing_.front().second);
    const std::unique_ptr<grpc::Alarm> over = std::move(patience_);
    outgoing_.pop_front();
    --all_writes_;
    go_on();
    lock.unlock();
    if (on_written) on_written();
  }

  void OnCancel() override {
    left_.request_stop();
    finish(GrpcCode::cancelled, "");
  }

  void OnDone() override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Reactor> self = std::move(self_);
    const std::unique_ptr<grpc::Alarm> timer = std::move(timer_);
    lock.unlock();
  }

 private:
  // Replies that a client does not take would hold the queue's bytes for ever.
  void go_on() {
    if (outgoing_.empty()) return status_ ? Finish(*status_) : void();
    const grpc::ByteBuffer& next = outgoing_.front().first;
    patience_ = std::make_unique<grpc::Alarm>();
    patience_->Set(Clock::now() + 10s + std::chrono::seconds(next.Length() >> 20U),
                   [weak = std::weak_ptr(self_)](bool has_rung) {
                     if (const std::shared_ptr<Reactor> self = has_rung ? weak.lock() : nullptr)
                       self->give_up();
                   });
    StartWrite(&next);
  }

  void give_up() {
    const std::scoped_lock lock(mutex_);
    if (!outgoing_.empty()) context_.TryCancel();
  }

  grpc::GenericCallbackServerContext& context_;
  std::atomic<int>& all_writes_;
  std::stop_source left_;
  grpc::ByteBuffer incoming_;
  std::mutex mutex_;  // For the rest.
  std::shared_ptr<Reactor> self_;
  OnMessage on_message_;
  std::deque<std::pair<grpc::ByteBuffer, std::move_only_function<void()>>> outgoing_;
  std::optional<grpc::Status> status_;
  std::unique_ptr<grpc::Alarm> patience_;
  std::unique_ptr<grpc::Alarm> timer_;
};

// NOLINTNEXTLINE(misc-multiple-inheritance): likewise.
class Listener final : public GrpcTransport, private grpc::CallbackGenericService {
 public:
  explicit Listener(const Options& options)
      : on_call_(options.on_call), max_buffered_bytes_(options.max_buffered_bytes) {
    constexpr int max_calls_per_connection = 1024;
    constexpr int idle_milliseconds = 600'000;
    grpc::SslServerCredentialsOptions tls;
    tls.pem_key_cert_pairs.push_back({options.key, options.certificate});
    grpc::ServerBuilder builder;
    builder.AddListeningPort(
        options.address,
        options.key.empty() ? grpc::InsecureServerCredentials() : grpc::SslServerCredentials(tls),
        &port);
    builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_message_bytes));
    builder.SetResourceQuota(quota_);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                               static_cast<int>(options.max_connections));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, max_calls_per_connection);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, idle_milliseconds);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                               static_cast<int>(1000 * options.handshake_seconds));
    builder.RegisterCallbackGenericService(this);
    server_ = builder.BuildAndStart();
    if (!server_) port = 0;
  }

  ~Listener() override {
    for (const auto deadline = Clock::now() + 10s; writes_ > 0 && Clock::now() < deadline;)
      std::this_thread::sleep_for(2ms);
    if (server_) server_->Shutdown(Clock::now() + 200ms);
  }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    const std::shared_ptr<Reactor> call = Reactor::make(*context, writes_);
    if (const std::size_t bytes = max_buffered_bytes_(); buffer_bytes_.exchange(bytes) != bytes)
      quota_.Resize(bytes);
    on_call_(call);
    return call.get();
  }

  std::function<void(std::shared_ptr<GrpcCall>)> on_call_;
  std::function<std::size_t()> max_buffered_bytes_;
  std::atomic<int> writes_ = 0;
  grpc::ResourceQuota quota_;
  std::atomic<std::size_t> buffer_bytes_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace
}  // namespace stagepipe

stagepipe::GrpcTransport* stagepipe_listen_for_grpc(
    const stagepipe::GrpcTransport::Options& options) {
  return new stagepipe::Listener(options);
}
