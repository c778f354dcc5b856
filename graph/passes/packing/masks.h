#pragma once

#include "graph/passes/packing/attention_sites.h"

namespace stagepipe {

// Whether a mask may add to the scores that it does not hide.
enum class Bias : std::uint8_t {
  declined,
  allowed,
  by_distance,  // If that depends only on the head, and on how far back the key is.
};

// Folds the site's factors into its `scale`, and its masks into its `window`. Its `settings` must
// have been evaluated. Declines unless, at every step, each token sees just itself and those before
// it, up to one window; or else the whole of its source.
void settle(const Trials& trials, AttentionSite& site, Bias bias);

}  // namespace stagepipe
