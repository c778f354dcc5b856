#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/setting.h"

namespace stagepipe::tokenizing {

// The file's "decoder", as a stream: the spellings of tokens go in, and the text is the same
// however they are divided among calls. A copy continues on its own.
class Decoder {
 public:
  enum class Place : std::uint8_t {
    within,  // More may follow, so what that could change is held back.
    end,
    prompt,  // These came before the stream: of them, only an unfinished character is held back.
    alone,   // One token as if amid others, in raw bytes.
  };
  using Texts = std::vector<std::string>;
  using Stage = std::function<void(Texts&, Place)>;  // Has state.

  Decoder(const Setting& setting, bool byte_level);

  [[nodiscard]] std::string run(Texts spellings, Place place);

 private:
  void add(const Setting& step);

  std::vector<Stage> stages_;
  bool fused_ = false;     // After the stages so far, the texts are parts of one token.
  std::size_t taken_ = 0;  // Bytes, in all calls.
};

}  // namespace stagepipe::tokenizing
