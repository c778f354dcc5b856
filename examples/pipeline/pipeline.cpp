// pipeline MODEL: runs a model whose input `x` has 64 columns over two ranks, on a row of ones.
#include <algorithm>
#include <iostream>

#include <stagepipe/engine.h>

int main(int argc, char** argv) try {
  stagepipe::Engine engine(argc == 2 ? argv[1] : "model.onnx", {{"ranks", "2"}});
  std::cout << engine.status().rank_count << " ranks\n";

  const stagepipe::Value x = stagepipe::make_value(stagepipe::DataType::fp32, {1, 64});
  std::ranges::fill(x.bytes.as<float>(), 1.0F);
  for (const auto& [name, value] : engine.infer({{"x", x}})) {
    for (const float element : value.bytes.as<float>()) std::cout << element << ' ';
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
