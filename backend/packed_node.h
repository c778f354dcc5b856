#pragma once

#include <string>
#include <vector>

#include "stagepipe/operator.h"

namespace stagepipe {

// A lowered node's original, as its operator sees it.
class PackedNode {
 public:
  // `registered` must outlive this.
  PackedNode(const Operator& registered, const std::string& packed);

  [[nodiscard]] std::size_t given_input_count() const;

  // These take only the inputs that the node gives. Whatever the operator throws, they throw a
  // std::exception; and they throw `invalid` if `infer` does not type every output.
  [[nodiscard]] std::vector<ValueType> infer(std::vector<ValueType> given) const;
  void compute(std::vector<Value> given, Results& results) const;

 private:
  const Operator& operator_;
  Node node_;
  std::vector<bool> is_given_;
};

}  // namespace stagepipe
