#pragma once

#include <map>

#include "engine/batch/batch.h"
#include "store/arrays/spool.h"

namespace stagepipe {

// Checks a batch's answers against the unsplit model. It does so afterwards, so that the whole
// model is never in memory beside the ranks, nor counted in rank 0's report.
class Verifier {
 public:
  void keep(std::size_t index, const NamedValues& outputs) { kept_[index] = spool_.put(outputs); }

  struct Verdict {
    std::size_t matching = 0;
    double largest_difference = 0;  // Among those, as a share of the output's largest magnitude.
  };

  // Reads each kept request again, and calls `batch.failed` for those whose answer differs.
  [[nodiscard]] Verdict verify(const PlanChoices& plan, const Batch& batch,
                               const std::stop_token& stop);

 private:
  Spool spool_;
  std::map<std::size_t, Spool::Ticket> kept_;
};

}  // namespace stagepipe
