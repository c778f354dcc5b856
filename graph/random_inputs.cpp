#include "graph/random_inputs.h"

#include <algorithm>
#include <random>

#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {
namespace {

Buffer random_bytes(const Signature::Port& port, std::size_t count, std::mt19937_64& random,
                    Pool& pool) {
  if (port.type.element == DataType::string) {
    std::vector<std::string_view> words(count);
    std::ranges::generate(words,
                          [&] { return std::string_view("stagepipe").substr(random() % 9); });
    return pack_strings(words, pool);
  }
  const bool is_mask = lowercase(port.name).contains("mask");
  return visit_element(port.type.element, [&]<class Element>() {
    Buffer bytes = pool.allocate(count * sizeof(Element));
    for (Element& element : bytes.as<Element>()) {
      const double number = std::is_integral_v<Element>
                                ? static_cast<double>(random() % 2)
                                : static_cast<double>(random() >> 11U) * 0x1p-52 - 1;
      element = static_cast<Element>(is_mask ? 1.0 : number);
    }
    return bytes;
  });
}

}  // namespace

NamedValues random_inputs(const Signature& signature, const InputShapes& shapes, std::uint64_t seed,
                          Pool& pool) {
  std::mt19937_64 random(seed);
  NamedValues inputs;
  for (const Signature::Port& port : signature.inputs) {
    if (port.type.kind == ValueType::Kind::optional) continue;
    if (!port.type.is_tensor())
      fail(ErrorKind::invalid, "input {} is not a tensor, so give it with --input",
           quote(port.name));
    const auto planned = shapes.find(port.name);
    if (planned == shapes.end()) {
      fail(ErrorKind::invalid, "the model gives no shape for input {}; set one with --shape",
           quote(port.name));
    }
    const Shape& shape = planned->second;
    inputs.push_back({port.name,
                      {port.type.element, shape,
                       random_bytes(port, element_count(shape).value_or(0), random, pool)}});
  }
  return inputs;
}

}  // namespace stagepipe
