#include "coordinator/generation/generator.h"

#include "coordinator/generation/decoder_step.h"
#include "coordinator/sequences/sequences.h"

namespace stagepipe {

Generator::Generator(Dispatcher& dispatcher, const Signature& signature, std::int64_t vocabulary,
                     const GenerationScheduler::Limits& limits)
    : dispatcher_(dispatcher),
      signature_(signature),
      vocabulary_(vocabulary),
      max_context_(limits.max_context),
      scheduler_(limits) {
  tick();
}

void Generator::check(const Prompt& prompt) const {
  if (prompt.tokens.empty()) fail(ErrorKind::invalid, "input_ids needs at least one token");
  if (prompt.tokens.size() >= max_context_) {
    fail(ErrorKind::invalid,
         "input_ids has {} tokens, which leaves no room in a context of {}; send fewer, or raise "
         "--max-context",
         prompt.tokens.size(), max_context_);
  }
  for (const auto [index, token] : std::views::enumerate(prompt.tokens)) {
    if (token < 0 || (vocabulary_ > 0 && token >= vocabulary_))
      fail(ErrorKind::invalid, "input_ids[{}] is {}, and the model knows only tokens 0 to {}",
           index, token, vocabulary_ - 1);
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

void Generator::tick() {
  serial_.post([this] {
    std::vector<GenerationId> gone;
    for (const auto& [id, client] : clients_) {
      if (client.left.stop_requested()) gone.push_back(id);
    }
    for (const GenerationId id : gone) handle(GenerationScheduler::Left{id});
    handle(GenerationScheduler::Reshaped{dispatcher_.depths()});
  });
}

// Steps go first, since the ring waits for them. But state is freed before any step needs its room.
void Generator::handle(GenerationScheduler::Event event) {
  const std::vector<GenerationScheduler::Action> actions = scheduler_.handle(std::move(event));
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
    if (const auto* emit = std::get_if<GenerationScheduler::Emit>(&action)) {
      clients_.at(emit->id).listener(*emit);
      if (emit->finish != GenerationScheduler::Finish::not_yet) clients_.erase(emit->id);
    }
  }
}

void Generator::send(const GenerationScheduler::Microbatch& step) {
  dispatcher_.submit(make_decoder_request(signature_, step), [this, number = step.number](
                                                                 const Result& result) {
    GenerationScheduler::Stepped stepped{
        number, result.transform([](const Answer& answer) {
          return answer.outputs.at(0).value.bytes.as<std::int64_t>() | std::ranges::to<Tokens>();
        })};
    serial_.post([this, stepped = std::move(stepped)] { handle(stepped); });
  });
}

}  // namespace stagepipe
