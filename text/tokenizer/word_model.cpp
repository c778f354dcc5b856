#include "text/tokenizer/word_model.h"

#include "text/tokenizer/byte_spelling.h"

namespace stagepipe::tokenizing {

WordModel read_model(const Setting& model, const Vocabulary& vocabulary) {
  const std::string_view type = model_type(model);
  if (type == "BPE") return read_bpe(model, vocabulary);
  if (type == "Unigram") return read_unigram(model, vocabulary);
  if (type == "WordPiece") return read_word_piece(model, vocabulary);
  return [&vocabulary, unknown = model["unk_token"].text_or("<unk>")](const Piece& word,
                                                                      std::vector<Id>& ids) {
    auto id = vocabulary.find_in_model(word.text);
    if (!id || !vocabulary.allows(*id, word)) id = vocabulary.require(unknown);
    if (vocabulary.allows(*id, word)) ids.push_back(*id);
  };
}

ByteFallback::ByteFallback(const Setting& model, const Vocabulary& vocabulary) {
  if (!model["byte_fallback"].flag_or(false)) return;
  for (std::size_t byte = 0; byte < ids_.size(); ++byte)
    ids_[byte] = vocabulary.find_in_model(to_byte_token(static_cast<unsigned char>(byte)));
}

bool ByteFallback::append(std::string_view bytes, std::vector<Id>& ids) const {
  const std::size_t before = ids.size();
  for (const unsigned char byte : bytes)
    if (const auto id = ids_[byte]) ids.push_back(*id);
  if (ids.size() - before == bytes.size()) return true;
  ids.resize(before);
  return false;
}

}  // namespace stagepipe::tokenizing
