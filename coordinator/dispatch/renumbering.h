#pragma once

#include <unordered_map>

#include "graph/signature.h"

namespace stagepipe {

// A later plan may split weights, which renumbers the values. Requests keep the first plan's
// numbers.
class Renumbering {
 public:
  Renumbering() = default;
  Renumbering(const Signature& first, const Signature& current) {
    for (const auto ports : {&Signature::inputs, &Signature::overridable, &Signature::outputs}) {
      for (std::size_t i = 0; i < (first.*ports).size(); ++i) {
        const ValueId was = (first.*ports)[i].id;
        const ValueId is = (current.*ports).at(i).id;
        if (was == is) continue;
        to_current_[was] = is;
        to_first_[is] = was;
      }
    }
  }

  void to_current(NumberedValues& values) const { apply(to_current_, values); }
  void to_first(NumberedValues& values) const { apply(to_first_, values); }

 private:
  using Map = std::unordered_map<ValueId, ValueId>;

  static void apply(const Map& map, NumberedValues& values) {
    for (NumberedValue& value : values) {
      if (const auto found = map.find(value.id); found != map.end()) value.id = found->second;
    }
  }

  Map to_current_;
  Map to_first_;
};

}  // namespace stagepipe
