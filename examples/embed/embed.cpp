// embed MODEL: runs any model once on zeros, and says where the time went.

#include <algorithm>
#include <iostream>

#include <stagepipe/session.h>

namespace {

stagepipe::NamedValue zeros_for(const stagepipe::ValueInfo& input) {
  stagepipe::Shape shape;
  for (const stagepipe::Dimension& dimension :
       input.type.dimensions.value_or(std::vector<stagepipe::Dimension>())) {
    shape.push_back(dimension.size < 0 ? 1 : dimension.size);
  }
  return {input.name, stagepipe::make_value(input.type.element, shape)};
}

void run(const char* model) {
  stagepipe::Session session(model, {.profiling = true});
  std::cout << session.model_info().parameter_count << " parameters\n";

  stagepipe::NamedValues inputs;
  for (const stagepipe::ValueInfo& input : session.input_info()) inputs.push_back(zeros_for(input));
  for (const auto& [name, value] : session.run(inputs)) {
    std::cout << "output " << name << ": " << value.bytes.size() << " bytes of "
              << name_of(value.type) << '\n';
  }

  const auto nodes = session.profiling_results().value_or(std::vector<stagepipe::NodeProfile>());
  const auto slowest = std::ranges::max_element(nodes, {}, &stagepipe::NodeProfile::duration);
  if (slowest != nodes.end())
    std::cout << "slowest node: " << slowest->name << ", " << slowest->duration.count() << " ns\n";
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("usage: embed MODEL");
    run(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
