#include "text/tokenizer/vocabulary.h"

#include "base/error.h"
#include "base/printable.h"

namespace stagepipe::tokenizing {

std::string_view model_type(const Setting& model) {
  if (const Setting type = model["type"]) {
    for (const std::string_view known : {"BPE", "WordPiece", "Unigram", "WordLevel"})
      if (type.text() == known) return known;
    model.refuse();
  }
  if (model["merges"]) return "BPE";
  if (model["max_input_chars_per_word"]) return "WordPiece";
  return model["unk_token"] ? "WordLevel" : "Unigram";
}

Vocabulary::Vocabulary(const Setting& file) {
  const Setting model = file["model"];
  if (model_type(model) == "Unigram") {
    for (const Setting& item : model["vocab"].items())
      add(model_, item.pair().first.text(), size());
  } else {
    for (const auto& [spelling, id] : model["vocab"].members()) add(model_, spelling, id.count());
  }
  if (!file["added_tokens"]) return;
  for (const Setting& token : file["added_tokens"].items()) {
    Entry& entry = add(added_, token["content"].text(), token["id"].count());
    entry.special |= token["special"].flag_or(false);
    if (entry.special || token["control"].flag_or(false)) controls_[token["id"].count()] = true;
  }
}

Vocabulary::Entry& Vocabulary::add(Ids& ids, std::string_view spelling, std::size_t id) {
  if (spelling.size() > max_spelling_bytes)
    fail(ErrorKind::invalid, "the token {} has more than {} bytes", quote(spelling),
         max_spelling_bytes);
  ids[spelling] = static_cast<Id>(id);
  if (id >= size()) entries_.resize(id + 1);
  controls_.resize(size());
  entries_[id].spelling = spelling;
  entries_[id].used = true;
  return entries_[id];
}

std::optional<Id> Vocabulary::find(std::string_view spelling) const {
  const auto found = added_.find(spelling);
  return found == added_.end() ? find_in_model(spelling) : found->second;
}

std::optional<Id> Vocabulary::find_in_model(std::string_view spelling) const {
  const auto found = model_.find(spelling);
  return found == model_.end() ? std::nullopt : std::optional(found->second);
}

const Vocabulary::Entry* Vocabulary::entry(std::int64_t id) const {
  return id >= 0 && id < std::ssize(entries_) && entries_[id].used ? &entries_[id] : nullptr;
}

Id Vocabulary::require(std::string_view spelling) const {
  if (const auto id = find_in_model(spelling)) return *id;
  fail(ErrorKind::invalid, "the tokenizer's vocabulary lacks {}", quote(spelling));
}

}  // namespace stagepipe::tokenizing
