#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "graph/kinds/state.h"
#include "graph/passes/fixed_inputs.h"
#include "partitioner/partition.h"
#include "proto/program.pb.h"

namespace stagepipe {

struct StateChoices {
  static constexpr std::uint32_t default_context = 1024;

  std::vector<StateNames> pairs;
  bool may_generate = false;                   // Whether a decoder's caches are kept as state.
  std::optional<std::uint32_t> max_sequences;  // On each replica.
  std::optional<std::uint32_t> max_context;
  // For a decoder.
  std::optional<std::uint64_t> cache_tokens;
  std::optional<bool> cache_is_fp16;
  std::optional<bool> is_packed;
};

// The tokenizer and the settings that came with a model, by their usual names.
using TextFiles = std::map<std::string, std::filesystem::path>;

// Everything from the user that decides a plan.
struct PlanChoices {
  std::filesystem::path model;  // A file; or a bundle's folder, with its plan in `cuts.saved`.
  // Of an encoder-decoder: the encoder's file, and the decoder's without a past unless `model` is
  // merged.
  std::vector<std::filesystem::path> other_graphs;
  std::size_t bundle_stage_count = 0;  // 0 unless it is a bundle.
  std::string name;                    // What a server calls it by default.
  DecoderConfig config;
  TextFiles text_files;
  FixedInputs fixed_inputs;
  Operators operators = std::make_shared<OperatorSet>();
  InputSizes sizes;
  Shape
      text_shape;  // Of input_ids, where it is open and the user has chosen no sizes. May be empty.
  std::uint32_t max_batch = 0;  // 0: requests are not merged.
  StateChoices state;
  ResourceChoices resources;
  CutChoices cuts;
  // For a packed decoder.
  std::optional<std::uint32_t> tensor_parallel;
  bool drafts_ngrams = false;
  std::shared_ptr<const PlanChoices> draft;  // Only its model, name and files count.
  bool is_draft = false;                     // Then it goes by its model's blocks.
  bool draft_has_same_tokenizer = false;     // If not known to, their logits must be as long.
  // Loads a `weightless_program` on a rank's device, and names the nodes that it leaves to the CPU.
  // Without this, a device is taken to run all that it could be given.
  std::function<std::vector<std::string>(proto::Program)> try_device;
};

}  // namespace stagepipe
