#include "coordinator/generation/generator.h"

#include <algorithm>
#include <future>

#include "base/clock.h"
#include "coordinator/generation/decoder_step.h"
#include "coordinator/generation/prompt_check.h"
#include "coordinator/sequences/sequences.h"

namespace stagepipe {

Generator::Generator(Dispatcher& dispatcher, Signature signature, Decoding decoding,
                     std::size_t max_context)
    : dispatcher_(dispatcher),
      signature_(std::move(signature)),
      decoding_(std::move(decoding)),
      max_context_(max_context),
      scheduler_({.is_packed = decoding_.is_packed,
                  .max_context = max_context,
                  .max_rows = decoding_.max_rows,
                  .max_tokens = decoding_.max_tokens,
                  .least_budget = decoding_.is_on_devices ? 256.0 : 24.0,
                  .position_cost = decoding_.position_cost,
                  .rotary_switch = decoding_.rotary_switch,
                  .speculation = decoding_.speculation,
                  .vocabulary = decoding_.decoder.vocabulary,
                  .needs = decoding_.needs}) {
  const auto restart = [this](const Rings& rings) {
    thread_.post([this, rings] { handle(GenerationScheduler::Restarted{rings}); });
  };
  restart(dispatcher_.watch(restart));
}

// Each of the two threads posts to the other.
Generator::~Generator() { mask_thread_.finish(); }

void Generator::check(const Generation& generation) const {
  check_sampling(generation, decoding_.decoder.vocabulary);
  check_prompt(generation, decoding_.decoder, max_context_);
}

void Generator::generate(Generation generation, const Request& terms, Listener listener) {
  Value source = std::move(generation.features);
  std::size_t source_length = 0;
  if (const std::optional<SourceEncoder>& encoder = decoding_.decoder.encoder) {
    source_length = encoder->max_length(generation.tokens.size());
    if (!encoder->takes_features())
      source =
          from_integers(DataType::int64, {1, std::ssize(generation.tokens)}, generation.tokens);
    generation.tokens = std::move(generation.start_tokens);
    if (generation.tokens.empty())
      generation.tokens = {decoding_.decoder.config.start_token.value_or(0)};
    generation.cache_salt.reset();  // Its keys depend on its source.
  }
  Client client{
      terms.client_left, std::move(listener), Steering(generation), {}, std::move(source)};
  Prompt prompt{
      std::move(generation.tokens),      generation.max_tokens, fixed_sampling(generation),
      std::move(generation.stop_tokens), terms.priority,        terms.deadline_ns,
      std::move(generation.cache_salt),  source_length};
  const std::scoped_lock lock(mutex_);
  ++posted_;
  thread_.post([this, prompt = std::move(prompt), client = std::move(client)]() mutable {
    const GenerationId id{++generation_count_};
    clients_.emplace(id, std::move(client));
    handle(GenerationScheduler::Began{id, std::move(prompt)});
  });
}

std::optional<Error> Generator::warm_up() {
  const std::size_t length = decoding_.is_on_devices ? 80 : 16;  // Long ones have other shaders.
  Generation trial{
      .tokens = Tokens(std::clamp(max_context_ - 2, 1UZ, length)),
      .max_tokens = decoding_.speculation.drafter == Speculation::Drafter::model ? 4UZ : 2UZ,
      .cache_salt = std::nullopt};
  if (const auto& encoder = decoding_.decoder.encoder; encoder && encoder->takes_features())
    trial.features = make_value(DataType::fp32, encoder->feature_shape);
  std::vector<std::future<std::optional<Error>>> endings;
  for (std::size_t replica = 0, count = dispatcher_.depths().size(); replica < count; ++replica) {
    std::promise<std::optional<Error>> ending;
    endings.push_back(ending.get_future());
    generate(trial, {}, [ending = std::move(ending)](const auto& event) mutable {
      if (!event) return ending.set_value(event.error());
      if (event->finish != Finish::not_yet) ending.set_value(std::nullopt);
    });
  }
  std::optional<Error> error;
  for (auto& ending : endings) {
    if (std::optional<Error> own = ending.get(); !error) error = std::move(own);
  }
  const std::scoped_lock lock(mutex_);
  warm_up_counts_ = counts_;
  return error;
}

GenerationCounts Generator::counts() const {
  const std::scoped_lock lock(mutex_);
  GenerationCounts counts = counts_;
  counts.waiting += posted_;
  counts.prompt_tokens -= warm_up_counts_.prompt_tokens;
  counts.guesses -= warm_up_counts_.guesses;
  counts.right_guesses -= warm_up_counts_.right_guesses;
  return counts;
}

void Generator::tick() {
  thread_.post([this] {
    std::vector<GenerationId> gone;
    for (const auto& [id, client] : clients_) {
      if (client.left.stop_requested()) gone.push_back(id);
    }
    for (const GenerationId id : gone) handle(GenerationScheduler::Left{id});
    handle(GenerationScheduler::Tick{});
  });
}

// Steps go first, since the ring waits for them. But state is freed before any step needs its room.
void Generator::handle(GenerationScheduler::Event event) {
  const bool has_begun = std::holds_alternative<GenerationScheduler::Began>(event);
  std::vector<GenerationScheduler::Action> actions =
      scheduler_.handle(std::move(event), steady_nanoseconds());
  {
    const std::scoped_lock lock(mutex_);
    counts_ = scheduler_.counts();
    if (has_begun) --posted_;
  }
  for (GenerationScheduler::Action& action : actions) {
    if (const auto* emit = std::get_if<GenerationScheduler::Emit>(&action);
        emit != nullptr && emit->token.finish == Finish::not_yet)
      steer(emit->id, [&](Steering& steering) { steering.accept(emit->token.token); });
    if (auto* step = std::get_if<GenerationScheduler::Microbatch>(&action)) send(std::move(*step));
    if (const auto* skip = std::get_if<GenerationScheduler::Skip>(&action))
      dispatcher_.cancel(requests_.at(skip->microbatch));
    if (const auto* release = std::get_if<GenerationScheduler::Release>(&action)) {
      release_state(dispatcher_, CorrelationId(std::to_underlying(release->id)), release->replica,
                    release->incarnation);
    }
  }
  for (GenerationScheduler::Action& action : actions) {
    if (const auto* failure = std::get_if<GenerationScheduler::Fail>(&action))
      end(failure->id, failure->error);
    if (auto* emit = std::get_if<GenerationScheduler::Emit>(&action)) {
      Client& client = clients_.at(emit->id);
      if (!client.logprobs.empty()) {
        emit->token.logprobs = std::move(client.logprobs.front());
        client.logprobs.pop_front();
      }
      client.listener(emit->token);
      if (emit->awaits_mask) make_mask_apart(emit->id);
      if (emit->token.finish != Finish::not_yet) clients_.erase(emit->id);
    }
  }
  for (GenerationScheduler::Event& next : std::exchange(of_filters_, {})) handle(std::move(next));
}

void Generator::steer(GenerationId id, const std::function<void(Steering&)>& change) {
  try {
    Steering& steering = clients_.at(id).steering;
    const bool was_slow = steering.is_slow();
    change(steering);
    if (steering.is_slow() && !was_slow) of_filters_.emplace_back(GenerationScheduler::Slowed{id});
  } catch (const std::exception& exception) {
    of_filters_.emplace_back(GenerationScheduler::Left{id, to_error(exception)});
  }
}

void Generator::end(GenerationId id, Error error) {
  Client& client = clients_.at(id);
  if (client.mask_claim && client.mask_claim->test_and_set())
    client.failure = std::move(error);
  else
    clients_.extract(id).mapped().listener(std::unexpected(std::move(error)));
}

void Generator::make_mask_apart(GenerationId id) {
  Client& client = clients_.at(id);
  client.mask_claim = std::make_shared<std::atomic_flag>();
  mask_thread_.post([this, id, claim = client.mask_claim, make = client.steering.mask_maker()] {
    if (claim->test_and_set()) return;
    std::expected<Steering::Mask, Error> mask;
    try {
      mask = make();
    } catch (const std::exception& exception) {
      mask = std::unexpected(to_error(exception));
    }
    thread_.post([this, id, mask = std::move(mask)]() mutable { take_mask(id, std::move(mask)); });
  });
}

void Generator::take_mask(GenerationId id, std::expected<Steering::Mask, Error> mask) {
  Client& client = clients_.at(id);
  client.mask_claim.reset();
  if (client.failure) return end(id, *client.failure);
  if (!mask) return handle(GenerationScheduler::Left{id, mask.error()});
  client.steering.keep(*std::move(mask));
  handle(GenerationScheduler::Masked{id, client.steering.is_slow()});
}

void Generator::send(GenerationScheduler::Microbatch microbatch) {
  for (GenerationScheduler::Row& row : microbatch.rows) {
    if (row.samplings.empty()) continue;
    steer(row.id, [&](Steering& steering) { steering.add_to(row.samplings, row.guesses); });
  }
  Value source;
  if (microbatch.phase != Phase::decoder) {
    Client& client = clients_.at(microbatch.rows.front().id);
    source = microbatch.phase == Phase::cross ? std::exchange(client.encoded, {}) : client.source;
  }
  Request request = make_decoder_request(signature_, decoding_, microbatch, source);
  RequestId& id = requests_[microbatch.number];
  id = dispatcher_.submit(
      std::move(request), [this, sent = std::move(microbatch)](Result result) mutable {
        // The scheduler takes that kind to mean that a restart's event is coming.
        if (!result && result.error().kind() == ErrorKind::no_sequence &&
            dispatcher_.epoch() == sent.epoch)
          result = std::unexpected(Error(ErrorKind::failed, result.error().what()));
        thread_.post(
            [this, sent = std::move(sent), result = std::move(result)] { take(sent, result); });
      });
}

void Generator::keep_logprobs(const GenerationScheduler::Microbatch& microbatch,
                              const Answer& answer) {
  int index = 0;
  for (const GenerationScheduler::Row& row : microbatch.rows) {
    std::deque<std::vector<Logprob>> all;
    for (const proto::Sampling& sampling : row.samplings) {
      if (!sampling.has_top_logprobs()) break;
      const proto::Logprobs& found = answer.metadata->logprobs().at(index++);
      std::vector<Logprob>& logprobs = all.emplace_back();
      for (const auto [token, value] : std::views::zip(found.tokens(), found.values()))
        logprobs.push_back({token, value});
    }
    if (const auto client = clients_.find(row.id); client != clients_.end())
      client->second.logprobs = std::move(all);
  }
}

void Generator::take(const GenerationScheduler::Microbatch& microbatch, const Result& result) {
  requests_.erase(microbatch.number);
  const proto::FrameMetadata& metadata =
      result && result->metadata ? *result->metadata : proto::FrameMetadata::default_instance();
  std::int64_t busy_ns = 0;
  for (const proto::Visit& visit : metadata.visits())
    busy_ns += visit.finished_ns() - visit.started_ns();
  if (microbatch.is_draft) {
    return handle(GenerationScheduler::Drafted{
        microbatch.number, {metadata.drafts().begin(), metadata.drafts().end()}, busy_ns});
  }
  if (microbatch.phase != Phase::decoder) {
    const auto client = clients_.find(microbatch.rows.front().id);
    if (result && microbatch.phase == Phase::encoder && client != clients_.end()) {
      // As a copy: a result that is kept where it arrived would hold up those that it waits for.
      const Value& encoded = result->outputs.at(0).value;
      client->second.encoded = {encoded.type, encoded.shape,
                                Buffer(std::string(encoded.bytes.text()))};
    }
    return handle(GenerationScheduler::Stepped{
        microbatch.number, result.transform([](const Answer&) { return Tokens(); })});
  }
  if (result) keep_logprobs(microbatch, *result);
  const std::uint64_t right_before = scheduler_.counts().right_guesses;
  const auto tokens_of = [](const Answer& answer) {
    return answer.outputs.at(0).value.bytes.as<std::int64_t>() | std::ranges::to<Tokens>();
  };
  handle(GenerationScheduler::Stepped{microbatch.number, result.transform(tokens_of), busy_ns});
  if (const std::uint64_t right = scheduler_.counts().right_guesses - right_before; right > 0)
    dispatcher_.activity().note_right_guesses(result->microbatch, right);
}

}  // namespace stagepipe
