#pragma once

#include "graph/passes/packing/attention_sites.h"

namespace stagepipe {

// Folds the site's factors into its `scale`, and its masks into its `window`. Its `settings` must
// have been evaluated. Declines unless, at every step, each token sees just itself and those before
// it, up to one window.
void settle(const Trials& trials, AttentionSite& site);

}  // namespace stagepipe
