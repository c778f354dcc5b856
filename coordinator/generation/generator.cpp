#include "coordinator/generation/generator.h"

#include <algorithm>
#include <future>

#include "base/clock.h"
#include "coordinator/generation/decoder_step.h"
#include "coordinator/sequences/sequences.h"

namespace stagepipe {

Generator::Generator(Dispatcher& dispatcher, Signature signature, Decoding decoding,
                     std::size_t max_context, std::size_t max_waiting)
    : dispatcher_(dispatcher),
      signature_(std::move(signature)),
      decoding_(std::move(decoding)),
      max_context_(max_context),
      scheduler_({.is_packed = decoding_.is_packed,
                  .max_waiting = max_waiting,
                  .max_context = max_context,
                  .max_rows = decoding_.max_rows,
                  .max_tokens = decoding_.max_tokens,
                  .least_budget = decoding_.is_on_devices ? 256.0 : 24.0,
                  .position_cost = decoding_.position_cost,
                  .rotary_switch = decoding_.rotary_switch}) {
  const auto restart = [this](const Rings& rings) {
    serial_.post([this, rings] { handle(GenerationScheduler::Restarted{rings}); });
  };
  restart(dispatcher_.watch(restart));
}

void Generator::check(const Prompt& prompt) const {
  if (prompt.tokens.empty()) fail(ErrorKind::invalid, "input_ids needs at least one token");
  if (prompt.tokens.size() >= max_context_) {
    fail(ErrorKind::invalid,
         "input_ids has {} tokens, which leaves no room in a context of {}; send fewer, or raise "
         "--max-context",
         prompt.tokens.size(), max_context_);
  }
  const std::int64_t vocabulary = decoding_.decoder.vocabulary;
  for (const auto [index, token] : std::views::enumerate(prompt.tokens)) {
    if (token < 0 || (vocabulary > 0 && token >= vocabulary))
      fail(ErrorKind::invalid, "input_ids[{}] is {}, and the model knows only tokens 0 to {}",
           index, token, vocabulary - 1);
  }
}

void Generator::generate(Prompt prompt, std::stop_token client_left, Listener listener) {
  serial_.post([this, prompt = std::move(prompt),
                client = Client{std::move(client_left), std::move(listener)}]() mutable {
    const GenerationId id{++generation_count_};
    clients_.emplace(id, std::move(client));
    handle(GenerationScheduler::Began{id, std::move(prompt)});
  });
}

std::optional<Error> Generator::warm_up() {
  const std::size_t length = decoding_.is_on_devices ? 80 : 16;  // Long ones have other shaders.
  const Prompt prompt{.tokens = Tokens(std::clamp(max_context_ - 2, 1UZ, length)), .max_tokens = 2};
  std::vector<std::future<std::optional<Error>>> endings;
  for (std::size_t replica = 0, count = dispatcher_.depths().size(); replica < count; ++replica) {
    std::promise<std::optional<Error>> ending;
    endings.push_back(ending.get_future());
    generate(prompt, {}, [ending = std::move(ending)](const auto& event) mutable {
      if (!event) return ending.set_value(event.error());
      if (event->finish != Finish::not_yet) ending.set_value(std::nullopt);
    });
  }
  std::optional<Error> error;
  for (auto& ending : endings) {
    if (std::optional<Error> own = ending.get(); !error) error = std::move(own);
  }
  const std::scoped_lock lock(mutex_);
  warm_up_tokens_ = counts_.prompt_tokens;
  return error;
}

GenerationCounts Generator::counts() const {
  const std::scoped_lock lock(mutex_);
  GenerationCounts counts = counts_;
  counts.prompt_tokens -= warm_up_tokens_;
  return counts;
}

void Generator::tick() {
  serial_.post([this] {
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
  const std::vector<GenerationScheduler::Action> actions =
      scheduler_.handle(std::move(event), steady_nanoseconds());
  {
    const std::scoped_lock lock(mutex_);
    counts_ = scheduler_.counts();
  }
  for (const GenerationScheduler::Action& action : actions) {
    if (const auto* step = std::get_if<GenerationScheduler::Microbatch>(&action)) send(*step);
    if (const auto* release = std::get_if<GenerationScheduler::Release>(&action)) {
      release_state(dispatcher_, CorrelationId(std::to_underlying(release->id)), release->replica,
                    release->incarnation);
    }
  }
  for (const GenerationScheduler::Action& action : actions) {
    if (const auto* failure = std::get_if<GenerationScheduler::Fail>(&action))
      clients_.extract(failure->id).mapped().listener(std::unexpected(failure->error));
    if (const auto* emit = std::get_if<NewToken>(&action)) {
      clients_.at(emit->id).listener(*emit);
      if (emit->finish != Finish::not_yet) clients_.erase(emit->id);
    }
  }
}

void Generator::send(const GenerationScheduler::Microbatch& microbatch) {
  const auto on_result = [this, number = microbatch.number,
                          epoch = microbatch.epoch](const Result& result) {
    GenerationScheduler::Stepped stepped{
        number, result.transform([](const Answer& answer) {
          return answer.outputs.at(0).value.bytes.as<std::int64_t>() | std::ranges::to<Tokens>();
        })};
    // The scheduler takes that kind to mean that a restart's event is coming.
    if (!result && result.error().kind() == ErrorKind::no_sequence && dispatcher_.epoch() == epoch)
      stepped.tokens = std::unexpected(Error(ErrorKind::failed, result.error().what()));
    serial_.post([this, stepped = std::move(stepped)] { handle(stepped); });
  };
  dispatcher_.submit(make_decoder_request(signature_, decoding_, microbatch), on_result);
}

}  // namespace stagepipe
