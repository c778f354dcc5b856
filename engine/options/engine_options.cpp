#include "engine/options/engine_options.h"

#include "backend/ort/library.h"
#include "engine/options/logging.h"
#include "engine/options/option_values.h"
#include "text/tokenizer/tokenizer.h"

namespace stagepipe {
namespace {

using Text = const std::string&;

Options joined(Options first, const Options& more) {
  first.append_range(more);
  return first;
}

// Microbatches of this many tokens keep the products near their best rate, and hold most texts.
Shape usual_text_shape(const TextFiles& files) try {
  constexpr std::size_t usual_tokens = 512;
  ConfigFiles config(files);
  const EncoderSettings settings(config);
  const std::size_t length =
      std::min({settings.kept_tokens.value_or(usual_tokens), settings.positions, usual_tokens});
  return {static_cast<std::int64_t>(usual_tokens / length), static_cast<std::int64_t>(length)};
} catch (const Error&) {
  return {};  // Whatever needs those files will name the fault.
}

// False if either has no tokenizer that can be read.
bool check_same_tokenizer(const PlanChoices& model, const PlanChoices& draft) {
  std::vector<Tokenizer> both;
  try {
    for (const PlanChoices* each : {&model, &draft})
      both.emplace_back(ConfigFiles(each->text_files).contents("tokenizer.json").value_or(""));
  } catch (const Error&) {
    return false;
  }
  // A family's members may differ in their special tokens, and in how many they have.
  const auto is_plain = [](const Tokenizer& each, Token token) {
    return each.has(token) && !each.is_special(token);
  };
  for (Token token = 0; std::cmp_less(token, std::min(both[0].size(), both[1].size())); ++token) {
    if (!is_plain(both[0], token) || !is_plain(both[1], token) ||
        both[0].bytes_of(token) == both[1].bytes_of(token))
      continue;
    fail(ErrorKind::invalid,
         "--draft: {} has another vocabulary: its token {} is {}, and the model's is {}; take a "
         "small "
         "model of the same family, or --draft ngram",
         quote(draft.name), token, quote(both[1].bytes_of(token)), quote(both[0].bytes_of(token)));
  }
  return true;
}

}  // namespace

void EngineOptions::resolve(const std::stop_token& stop) {
  if (std::exchange(is_resolved, true)) return;
  called_for_ranks = stagepipe::resolve(source, plan(), stop);
  if (source.wants_text && (pooling || plan().text_files.contains("modules.json")))
    plan().text_shape = usual_text_shape(plan().text_files);
  if (plan().draft) plan().draft_has_same_tokenizer = check_same_tokenizer(plan(), *plan().draft);
  if (name.empty()) name = printable(plan().name);
}

Options model_options(EngineOptions& options) {
  return {
      {"--dim", "NAME=N", [&](Text text) { add_dimensions(text, options.plan().sizes); },
       "The size to plan for in a named input dimension"},
      {"--shape", "INPUT=1x3x224x224", [&](Text text) { add_shape(text, options.plan().sizes); },
       "The shape to plan for in an input"},
      {"--op-library", "FILE", [&](Text text) { options.source.op_libraries.emplace_back(text); },
       "Load an operator plug-in, or a custom-operator library for ONNX Runtime"},
      {"--onnxruntime", "FILE", choose_onnxruntime,
       "Another build of libonnxruntime.so, at this path on every host"}};
}

Options plan_options(EngineOptions& options) {
  PlanChoices& plan = options.plan();
  return joined(
      model_options(options),
      {{"--memory", "SIZE[,SIZE...]",
        [&](Text text) { plan.resources.budget_bytes = parse_budgets(text); },
        "Budget for a rank's whole process: one for all, or one each; 0 only relays. Default: its "
        "share of the host"},
       {"--device", "D[,D...]", [&](Text text) { plan.resources.devices = parse_devices(text); },
        "cpu (default), webgpu[:N] or cuda[:N]: one for all ranks, or one each"},
       {"--device-memory", "SIZE[,SIZE...]",
        [&](Text text) { plan.resources.device_budget_bytes = parse_budgets(text); },
        "Budget for a rank's device: one for all, or one each. Default: its share of what is free"},
       choice_option(
           "--balance", {"time", "memory"},
           [&](std::size_t word) {
             plan.cuts.balance = word == 0 ? Balance::time : Balance::memory;
           },
           "Among the cuts that fit, the fastest pipeline (default) or the smallest largest stage"),
       {"--cut-after", "NODE", [&](Text text) { plan.cuts.cut_after.push_back(text); },
        "Cut after this node; give it once for each cut"},
       path_option("--plan", "FILE", options.source.plan,
                   "Use the cuts of a plan saved by `plan -o`"),
       path_option("--cluster", "FILE", options.source.cluster,
                   "Each rank's memory, speed and link, in TOML"),
       {"--fix-input", "INPUT=VALUE", [&](Text text) { add_fixed_input(text, plan.fixed_inputs); },
        "Give a flag one value for good, so that the branch it chooses can be cut"},
       number_option("--threads", plan.resources.threads, 1U, max_threads,
                     "Compute threads per rank. Default: its share of the cores"),
       number_option(
           "--max-batch", plan.max_batch, 1U, 1'000'000U,
           "Merge waiting requests, and cut large ones, into microbatches of up to N rows")});
}

Options length_options(EngineOptions& options) {
  StateChoices& state = options.plan().state;
  return {
      number_option("--max-context", state.max_context, 2U, 10'000'000U,
                    "How long a sequence may grow. Default: a decoder's positions, up to 8192, or "
                    "as many as fit; with --state, 1024"),
      number_option("--cache-tokens", state.cache_tokens, 2UL, 1UL << 32U,
                    "The size of a decoder's cache, which its sequences then share. Default: room "
                    "for all of them, or as much as fits"),
      choice_option(
          "--cache-type", {"fp16", "fp32"},
          [&](std::size_t word) { state.cache_is_fp16 = word == 0; },
          "What a packed decoder's cache holds. Default: fp32 for a model of 32-bit weights on "
          "CPUs, else fp16"),
      choice_option(
          "--decoding", {"packed", "plain"}, [&](std::size_t word) { state.is_packed = word == 0; },
          "Our own attention and products, or the graph as it is. Default: packed wherever it "
          "applies"),
      number_option("--max-sequences", state.max_sequences, 0U, 1'000'000U,
                    "Sequences with state on each replica; 0 turns generation off. Default: 16, or "
                    "more if their state is small")};
}

Options state_options(EngineOptions& options) {
  return joined({{"--state", "INPUT=OUTPUT",
                  [&](Text text) { options.plan().state.pairs.push_back(parse_state_pair(text)); },
                  "Keep OUTPUT on its rank as the sequence's next INPUT"}},
                length_options(options));
}

Options pipeline_options(EngineOptions& options) {
  Pipeline::Options& pipeline = options.pipeline;
  return joined(
      plan_options(options),
      {path_option("--hostfile", "FILE", options.hostfile,
                   "The hosts, as lines of `NAME slots=N`, with this one first"),
       {"--replicas", "K|auto",
        [&](Text text) {
          pipeline.plan.cuts.replicas = lowercase(trim(text)) == "auto"
                                            ? CutChoices::automatic
                                            : parse_in_range(text, 1U, max_ranks);
        },
        "Run K pipelines over the ranks, or as many as is fastest. Default: 1"},
       {"--draft", "MODEL|ngram",
        [&](Text text) {
          if (trim(text).empty()) fail(ErrorKind::invalid, "it needs a model, or ngram");
          pipeline.plan.drafts_ngrams = lowercase(trim(text)) == "ngram";
          options.source.draft = pipeline.plan.drafts_ngrams ? "" : text;
        },
        "Guess a decoder's next tokens with a small model, or from the text so far, and check "
        "several at once"},
       number_option(
           "--tensor-parallel", pipeline.plan.tensor_parallel, 1U, 64U,
           "So many of the ranks share each of a decoder's layers, as one stage. Default: 1"),
       flag_option(
           "--floating-cuts", [&] { pipeline.plan.cuts.floats = true; },
           "Neighbours both load the layers at their cut, and the faster one runs them"),
       flag_option(
           "--calibrate",
           [&] { pipeline.calibrate = std::max(pipeline.calibrate, Calibrate::once); },
           "Plan from times measured on the ranks and their links, or cached from an earlier "
           "start"),
       flag_option(
           "--recalibrate", [&] { pipeline.calibrate = Calibrate::again; },
           "The same, but measure afresh"),
       seconds_option("--step-timeout", pipeline.step_timeout_seconds, 0,
                      "Stop a step that runs longer, and fail its request; 0 never does"),
       seconds_option("--heartbeat-timeout", pipeline.heartbeat_timeout_seconds, 1,
                      "A rank that is silent for longer is lost"),
       seconds_option("--start-timeout", pipeline.start_timeout_seconds, 0.1,
                      "For the ranks to fetch and load their weights"),
       bytes_option("--max-queued-bytes", pipeline.max_queued_bytes,
                    "Memory for requests that have no answer yet, and answers being read"),
       path_option("--weight-cache-dir", "DIR", pipeline.cache_folder,
                   "Where a host that lacks the model keeps its weights. Default: "
                   "~/.cache/stagepipe/weights"),
       bytes_option("--weight-cache-size", pipeline.cache_bytes, "The cap on that cache"),
       choice_option(
           "--log-format", {"text", "json"},
           [](std::size_t word) { set_log_format(word == 0 ? LogFormat::text : LogFormat::json); },
           "How log lines are written")});
}

Options text_options(EngineOptions& options) {
  return {path_option("--chat-template", "FILE", options.source.chat_template,
                      "A Jinja template, in place of the model's own"),
          choice_option(
              "--pooling", {"mean", "cls", "last"},
              [&](std::size_t word) { options.pooling = static_cast<Pooling>(word); },
              "How a text's tokens make one vector. Default: what the model's folder says")};
}

Options serving_options(EngineOptions& options) {
  return {{"--name", "NAME", [&](Text text) { options.name = text; },
           "The model's name in routes. Default: the file's stem, or the folder's name"},
          seconds_option("--sequence-timeout", options.pipeline.sequence_timeout_seconds, 0.01,
                         "A sequence that is idle for longer expires"),
          flag_option(
              "--no-prefix-cache", [&] { options.shares_prefixes = false; },
              "Keep nothing of a generation for later prompts that start the same"),
          number_option("--max-queued-requests", options.max_queued_requests, 1UZ, 1'000'000UZ,
                        fmt::format("Requests that may wait; more get 503. Default: {}",
                                    options.max_queued_requests))};
}

Options all_options(EngineOptions& options) {
  Options all{
      number_option("--ranks", options.rank_count, 1U, max_ranks,
                    "Start this many ranks. Default: those of the mpirun around it, or one")};
  for (const auto group : {pipeline_options, state_options, text_options, serving_options})
    all.append_range(group(options));
  return all;
}

Option find_option(EngineOptions& options, const std::string& name) {
  const Options all = all_options(options);
  const auto found = std::ranges::find(all, name, &Option::name);
  if (found != all.end()) return *found;
  fail(
      ErrorKind::invalid,
      "there is no option {}; they are those of `stagepipe serve --help`, without dashes in front, "
      "but for HTTP's",
      quote(name.substr(2)));
}

}  // namespace stagepipe
