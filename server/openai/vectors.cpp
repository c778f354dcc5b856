#include "server/openai/vectors.h"

#include <cmath>
#include <numeric>

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "base/json.h"
#include "engine/parts.h"

namespace stagepipe {
namespace {

constexpr std::size_t max_texts = 16384;
constexpr std::size_t max_text_tokens = 4'000'000;  // Of all in a request.

struct EncodedTexts {
  std::vector<Encoding> texts;
  std::string model_and_usage;  // Members of the reply.
};

EncodedTexts encode_each(const Engine& engine, const Fields& fields, std::string_view key,
                         std::span<const boost::json::value> items, const auto& encode) {
  EncodedTexts encoded;
  std::size_t count = 0;
  for (const boost::json::value& item : items) {
    try {
      count += encoded.texts.emplace_back(encode(item)).tokens.size();
    } catch (const FieldError&) {
      throw;
    } catch (const Error& error) {
      fields.refuse(fmt::format("{}[{}]", key, encoded.texts.size()),
                    fmt::format(": {}", error.what()));
    }
    if (count > max_text_tokens)
      fields.refuse(key, fmt::format(" has over {} tokens; send fewer at once", max_text_tokens));
  }
  encoded.model_and_usage =
      fmt::format(R"("model":{0},"usage":{{"prompt_tokens":{1},"total_tokens":{1}}})",
                  json_string(engine.name()), count);
  return encoded;
}

void run_encoder(Engine& engine, Encoder encoder, const EncodedTexts& encoded, Call call,
                 Respond& respond, std::move_only_function<HttpReply(Value)> reply) {
  const auto shared = std::make_shared<Respond>(std::move(respond));
  Embedder::OnVectors on_vectors = [shared, reply = std::move(reply)](auto vectors) mutable {
    try {
      if (!vectors) throw Error(vectors.error());
      (*shared)(reply(*std::move(vectors)));
    } catch (const std::exception& exception) {
      (*shared)(openai_error_reply(exception));
    }
  };
  try {
    engine.parts().embedder.embed(std::move(encoder), encoded.texts, std::move(call), on_vectors);
  } catch (...) {
    respond = std::move(*shared);
    throw;
  }
}

struct VectorForm {
  bool is_base64 = false;
  std::size_t dimensions = 0;
  bool normalizes = false;  // Again, after a cut to `dimensions`.
};

std::string vector_json(std::span<const float> whole, const VectorForm& form) {
  std::vector<float> vector(std::from_range, whole.first(form.dimensions));
  if (form.normalizes && vector.size() < whole.size()) {
    const double norm =
        std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
    for (float& element : vector) element = static_cast<float>(element / std::max(norm, 1e-12));
  }
  if (!form.is_base64) return fmt::format("[{}]", fmt::join(vector, ","));
  const std::size_t bytes = vector.size() * sizeof(float);
  std::string digits((bytes + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(digits.data()),
                  reinterpret_cast<const unsigned char*>(vector.data()), static_cast<int>(bytes));
  return '"' + digits + '"';
}

std::generator<Buffer> embeddings_json(Value vectors, VectorForm form, std::string members) {
  const std::size_t width = vectors.shape[1];
  std::string text = fmt::format(R"({{"object":"list",{},"data":[)", members);
  for (std::int64_t index = 0; index < vectors.shape[0]; ++index) {
    text += fmt::format(
        R"({}{{"object":"embedding","index":{},"embedding":{}}})", index > 0 ? "," : "", index,
        vector_json(vectors.bytes.as<const float>().subspan(index * width, width), form));
    if (text.size() > 64_KiB) co_yield Buffer(std::exchange(text, {}));
  }
  co_yield Buffer(text + "]}");
}

std::string_view document_text(const boost::json::value& document) {
  const boost::json::value* text =
      document.is_object() ? document.get_object().if_contains("text") : &document;
  if (text == nullptr || !text->is_string())
    fail(ErrorKind::invalid, "it must be a string, or an object with a string as its text");
  return text->get_string();
}

// `documents` is empty unless they are to come back.
std::string ranking_json(std::span<const float> logits, bool squashes, std::size_t count,
                         const std::vector<std::string>& documents) {
  auto order = std::views::iota(0UZ, logits.size()) | std::ranges::to<std::vector>();
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t index) { return logits[index]; });
  std::vector<std::string> results;
  for (const std::size_t index : order | std::views::take(count)) {
    results.push_back(fmt::format(R"({{"index":{},"relevance_score":{}{}}})", index,
                                  squashes ? 1 / (1 + std::exp(-logits[index])) : logits[index],
                                  documents.empty() ? ""
                                                    : fmt::format(R"(,"document":{{"text":{}}})",
                                                                  json_string(documents[index]))));
  }
  return fmt::format("[{}]", fmt::join(results, ","));
}

}  // namespace

void start_embeddings(Engine& engine, Fields& fields, Call call, Respond& respond) {
  const TextModel& model = engine.parts().text();
  Encoder encoder = engine.parts().encoder(Encoder::Task::embed);
  const std::string format = fields.text("encoding_format").value_or("float");
  if (format != "float" && format != "base64")
    fields.refuse("encoding_format", " must be float or base64");
  const auto dimensions = fields.integer("dimensions", 1);
  const auto items = texts_or_tokens(fields, "input", max_texts);
  fields.skip({"user"});
  fields.refuse_the_rest();
  const EncodedTexts encoded = encode_each(engine, fields, "input", items, [&](const auto& item) {
    return item.is_string() ? model.encoder.encode(model.tokenizer, item.get_string())
                            : model.encoder.take(model.tokenizer, fields.tokens_in(item, "input"));
  });
  const VectorForm form{.is_base64 = format == "base64",
                        .normalizes = encoder.pooling.normalizes()};
  run_encoder(engine, std::move(encoder), encoded, std::move(call), respond,
              [form = form, dimensions, members = encoded.model_and_usage](Value vectors) mutable {
                if (dimensions > vectors.shape[1]) {
                  throw FieldError(ErrorKind::invalid,
                                   fmt::format("dimensions can be {} at most", vectors.shape[1]),
                                   "dimensions");
                }
                form.dimensions = dimensions.value_or(vectors.shape[1]);
                return json_reply(embeddings_json(std::move(vectors), form, std::move(members)));
              });
}

void start_reranking(Engine& engine, Fields& fields, Call call, Respond& respond) {
  const TextModel& model = engine.parts().text();
  Encoder encoder = engine.parts().encoder(Encoder::Task::rank);
  const std::string query = fields.needed_text("query");
  const boost::json::array* items = fields.need("documents").if_array();
  if (items == nullptr || items->empty() || items->size() > max_texts)
    fields.refuse("documents", fmt::format(" must be a list of 1 to {} texts", max_texts));
  if (query.size() * items->size() > 64_MiB)  // It is tokenised with each.
    fields.refuse("query", " may have 64 MiB at most, counted once for each document");
  const std::size_t count = fields.integer("top_n", 1).value_or(max_texts);
  const bool returns_documents = fields.flag("return_documents").value_or(false);
  fields.skip({"user"});
  fields.refuse_the_rest();
  std::vector<std::string> documents;
  const EncodedTexts encoded =
      encode_each(engine, fields, "documents", *items, [&](const auto& item) {
        if (returns_documents) documents.emplace_back(document_text(item));
        return model.encoder.encode_pair(model.tokenizer, query, document_text(item));
      });
  run_encoder(engine, std::move(encoder), encoded, std::move(call), respond,
              [&model, count, documents = std::move(documents),
               members = encoded.model_and_usage](const Value& logits) {
                if (logits.shape[1] != 1)
                  fail(ErrorKind::invalid, "the model is no reranker: it gives {} logits a pair",
                       logits.shape[1]);
                return json_reply(
                    fmt::format(R"({{{},"results":{}}})", members,
                                ranking_json(logits.bytes.as<const float>(),
                                             model.encoder.squashes_scores, count, documents)));
              });
}

}  // namespace stagepipe
