#include "server/grpc/inference_calls.h"

#include <deque>

#include "engine/parts.h"
#include "server/grpc/messages.h"

namespace stagepipe {
namespace {

// Where one request's responses go. The last has `is_last`, or is the error.
struct Outlet {
  bool is_stream = false;
  std::function<void(GrpcMessage response, bool is_last)> send;
  std::function<void(const Error&)> refuse;
};

void generate_for(Engine& engine, const GrpcRequest& request, Call call, const Outlet& outlet) {
  bool streams = false;
  GenerateRequest asked = request.as_generation(streams);
  ReplyForm form{.id = request.id()};
  complete_form(engine, form);
  TokenAnswer answer(engine, asked, call);
  const bool ends_empty = outlet.is_stream && request.wants_empty_final_response();
  engine.generate(std::move(asked.generation), std::move(call),
                  [outlet, form, answer = std::move(answer), streams = streams && outlet.is_stream,
                   ends_empty](const std::expected<NewToken, Error>& event) mutable {
                    try {
                      if (!event) throw Error(event.error());
                      answer.add(*event);
                      const bool has_finished = event->finish != Finish::not_yet;
                      if (!streams && !has_finished) return true;
                      const bool is_last = has_finished && !ends_empty;
                      outlet.send(
                          encode_response(form, token_outputs(answer.take(), event->finish),
                                          outlet.is_stream ? std::optional(is_last) : std::nullopt),
                          is_last);
                      if (has_finished && ends_empty)
                        outlet.send(encode_response(form, {}, true), true);
                      return true;
                    } catch (const std::exception& exception) {
                      outlet.refuse(to_error(exception));
                      return false;
                    }
                  });
}

void infer_for(Engine& engine, const GrpcRequest& request, Call call, const Outlet& outlet) {
  check_takes_tensors(engine.parts().pipeline.workload());
  InferRequest asked = request.as_inference(engine.parts().pipeline.signature());
  complete_form(engine, asked.form);
  asked.set_terms(call);
  engine.infer(
      std::move(asked.inputs), std::move(call),
      [outlet, form = std::move(asked.form)](const std::expected<NamedValues, Error>& outputs) {
        try {
          if (!outputs) throw Error(outputs.error());
          outlet.send(encode_response(form, pick_outputs(form, *outputs),
                                      outlet.is_stream ? std::optional(true) : std::nullopt),
                      true);
        } catch (const std::exception& exception) {
          outlet.refuse(to_error(exception));
        }
      });
}

void hand_to_model(Catalog& catalog, const std::shared_ptr<const GrpcRequest>& request, Call call,
                   Outlet outlet) {
  const ModelName model = request->model();
  if (model.name.empty()) fail(ErrorKind::invalid, "model_name is missing");
  request->terms().set_terms(call);
  catalog.use({model, [&] { return call; }}, [&catalog, request, call, outlet = std::move(outlet)](
                                                 std::expected<Catalog::Lease, Error> engine) {
    try {
      if (!engine) throw Error(engine.error());
      (request->is_generation(**engine) ? generate_for : infer_for)(**engine, *request, call,
                                                                    outlet);
    } catch (const std::exception& exception) {
      catalog.count_failure(request->model(), call, to_error(exception));
      outlet.refuse(to_error(exception));
    }
  });
}

// Single replies keep their requests' order. A generation's go out as they come, and so do a
// sequence's: one that waits for its place may be waiting for another to end.
class InferStream : public std::enable_shared_from_this<InferStream> {
 public:
  InferStream(Catalog& catalog, std::shared_ptr<GrpcCall> call, CheckKey check_key)
      : catalog_(catalog), call_(std::move(call)), check_key_(std::move(check_key)) {}

  void read() {
    call_->read([self = shared_from_this()](std::optional<GrpcMessage> message) {
      self->take(std::move(message));
    });
  }

 private:
  // Past it, no request is read until a reply has been written.
  static constexpr std::size_t max_open = 256;

  struct Turn {
    bool has_come = false;
    std::optional<GrpcMessage> reply;  // A single one, until all before it have come.
  };

  void take(std::optional<GrpcMessage> message) {
    if (!message) return settle([&] { has_ended_ = true; });
    Call call{.cancel = call_->client_left};
    try {
      call.key = check_key_();
    } catch (const Error& error) {
      return finish_with(*call_, error);
    }
    const auto turn = std::make_shared<Turn>();
    {
      const std::scoped_lock lock(mutex_);
      turns_.push_back(turn);
      ++open_count_;
    }
    std::string id;
    const auto send = [self = shared_from_this(), turn](GrpcMessage reply, bool is_last) {
      self->answer(*turn, std::move(reply), is_last);
    };
    const auto refusal = [send](const std::string& request_id, const Error& error) {
      send(in_stream(encode_response({.id = request_id}, {}, true), error.what()), true);
    };
    try {
      const auto request = std::make_shared<const GrpcRequest>(GrpcMessage(std::move(*message)),
                                                               catalog_.request_pool());
      id = request->id();
      if (request->terms().sequence.id != SequenceStep().id) {
        const std::scoped_lock lock(mutex_);
        turn->has_come = true;
      }
      hand_to_model(catalog_, request, std::move(call),
                    {true,
                     [send](GrpcMessage response, bool is_last) {
                       send(in_stream(std::move(response)), is_last);
                     },
                     std::bind_front(refusal, id)});
    } catch (const std::exception& exception) {
      refusal(id, to_error(exception));
    }
    settle([&] { may_read_ = true; });
  }

  void answer(Turn& turn, GrpcMessage reply, bool is_last) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(turn.has_come, true) || !is_last)
      write(std::move(reply), is_last);
    else
      turn.reply = std::move(reply);
    for (; !turns_.empty() && turns_.front()->has_come; turns_.pop_front()) {
      if (std::optional<GrpcMessage> ready = std::exchange(turns_.front()->reply, {}))
        write(*std::move(ready), true);
    }
  }

  void write(GrpcMessage reply, bool is_last) {
    call_->write(std::move(reply), [self = shared_from_this(), is_last] {
      if (is_last) self->settle([&] { --self->open_count_; });
    });
  }

  void settle(const std::function<void()>& change) {
    const std::scoped_lock lock(mutex_);
    change();
    if (open_count_ < max_open && std::exchange(may_read_, false)) read();
    if (has_ended_ && open_count_ == 0) call_->finish(GrpcCode::ok, "");
  }

  Catalog& catalog_;
  std::shared_ptr<GrpcCall> call_;
  CheckKey check_key_;
  std::mutex mutex_;  // For the rest.
  std::deque<std::shared_ptr<Turn>> turns_;
  std::size_t open_count_ = 0;
  bool may_read_ = false;
  bool has_ended_ = false;
};

}  // namespace

void serve_infer(Catalog& catalog, const std::shared_ptr<GrpcCall>& call, CheckKey check_key) {
  call->read(
      [&catalog, call, check_key = std::move(check_key)](std::optional<GrpcMessage> message) {
        const auto send = [call](GrpcMessage response, bool /*is_last*/) {
          call->write(std::move(response), nullptr);
          call->finish(GrpcCode::ok, "");
        };
        const auto refuse = [call](const Error& error) { finish_with(*call, error); };
        try {
          if (!message) fail(ErrorKind::invalid, "the call has no request");
          const auto request = std::make_shared<const GrpcRequest>(GrpcMessage(std::move(*message)),
                                                                   catalog.request_pool());
          hand_to_model(catalog, request, {.cancel = call->client_left, .key = check_key()},
                        {false, send, refuse});
        } catch (const std::exception& exception) {
          refuse(to_error(exception));
        }
      });
}

void serve_stream(Catalog& catalog, const std::shared_ptr<GrpcCall>& call, CheckKey check_key) {
  std::make_shared<InferStream>(catalog, call, std::move(check_key))->read();
}

}  // namespace stagepipe
