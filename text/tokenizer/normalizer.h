#pragma once

#include <vector>

#include "text/tokenizer/piece.h"
#include "text/tokenizer/setting.h"

namespace stagepipe::tokenizing {

// The file's "normalizer".
class Normalizer {
 public:
  explicit Normalizer(const Setting& setting);

  void apply(Editor& editor) const;

 private:
  void add(const Setting& step);
  void add_bert(const Setting& step);

  std::vector<Edit> passes_;
};

}  // namespace stagepipe::tokenizing
