#pragma once

#include <span>

#include "backend/ort/ort_api.h"

namespace stagepipe {

// Empty if that input is omitted.
template <class Element>
std::span<const Element> elements_of(const Ort::KernelContext& context, std::size_t index) {
  if (index >= context.GetInputCount()) return {};
  const Ort::ConstValue input = context.GetInput(index);
  if (input == nullptr) return {};
  return {input.GetTensorData<Element>(), input.GetTensorSizeInBytes() / sizeof(Element)};
}

}  // namespace stagepipe
