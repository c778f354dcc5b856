#include "server/grpc/inference_calls.h"

#include <deque>
#include <map>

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

// Requests have lanes: one for each sequence, since one that waits may be waiting for another to
// end, and one for all others. In a lane, single replies keep their requests' order. A generation's
// go out as they come.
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
  // Past either, no request is read until a reply has been written.
  static constexpr std::size_t max_open = 2048;
  static constexpr std::size_t max_open_in_lane = 256;

  using LaneName = std::pair<std::string, decltype(SequenceStep::id)>;  // With the model's.
  struct Turn {
    LaneName lane;
    bool has_come = false;
    std::optional<GrpcMessage> reply;  // A single one, until all before it have come.
  };
  struct Lane {
    std::deque<std::shared_ptr<Turn>> turns;
    std::size_t open_count = 0;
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
    std::shared_ptr<const GrpcRequest> request;
    std::optional<Error> fault;
    try {
      request = std::make_shared<const GrpcRequest>(GrpcMessage(std::move(*message)),
                                                    catalog_.request_pool());
      if (const auto id = request->terms().sequence.id; id != SequenceStep().id)
        turn->lane = {request->model().name, id};
    } catch (const std::exception& exception) {
      fault = to_error(exception);
    }
    settle([&] {
      latest_lane_ = turn->lane;
      lanes_[turn->lane].turns.push_back(turn);
      ++lanes_[turn->lane].open_count;
      ++open_count_;
    });
    const Outlet outlet = outlet_for(turn, request ? request->id() : "");
    try {
      fault ? outlet.refuse(*fault) : hand_to_model(catalog_, request, std::move(call), outlet);
    } catch (const std::exception& exception) {
      outlet.refuse(to_error(exception));
    }
    settle([&] { may_read_ = true; });
  }

  Outlet outlet_for(const std::shared_ptr<Turn>& turn, const std::string& id) {
    return {true,
            [self = shared_from_this(), turn](GrpcMessage response, bool is_last) {
              self->answer(*turn, in_stream(std::move(response)), is_last);
            },
            [self = shared_from_this(), turn, id](const Error& error) {
              self->answer(*turn, in_stream(encode_response({.id = id}, {}, true), error.what()),
                           true);
            }};
  }

  void answer(Turn& turn, GrpcMessage reply, bool is_last) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(turn.has_come, true) || !is_last)
      write(turn.lane, std::move(reply), is_last);
    else
      turn.reply = std::move(reply);
    for (auto& turns = lanes_.at(turn.lane).turns; !turns.empty() && turns.front()->has_come;
         turns.pop_front()) {
      if (std::optional<GrpcMessage> ready = std::exchange(turns.front()->reply, {}))
        write(turn.lane, *std::move(ready), true);
    }
  }

  void write(const LaneName& lane, GrpcMessage reply, bool is_last) {
    call_->write(std::move(reply), [self = shared_from_this(), lane, is_last] {
      if (!is_last) return;
      self->settle([&] {
        --self->open_count_;
        if (--self->lanes_.at(lane).open_count == 0) self->lanes_.erase(lane);
      });
    });
  }

  void settle(const std::function<void()>& change) {
    const std::scoped_lock lock(mutex_);
    change();
    const auto lane = lanes_.find(latest_lane_);
    const bool has_room = open_count_ < max_open &&
                          (lane == lanes_.end() || lane->second.open_count < max_open_in_lane);
    if (has_room && std::exchange(may_read_, false)) read();
    if (has_ended_ && open_count_ == 0) call_->finish(GrpcCode::ok, "");
  }

  Catalog& catalog_;
  std::shared_ptr<GrpcCall> call_;
  CheckKey check_key_;
  std::mutex mutex_;  // For the rest.
  std::map<LaneName, Lane> lanes_;
  LaneName latest_lane_;  // No other can be full.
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
