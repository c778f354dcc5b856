#pragma once

#include <random>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <onnx/defs/parser.h>

#include "base/error.h"

namespace stagepipe {

// A seeded graph whose answer depends on how ONNX Runtime groups its nodes: quantised operators,
// signed or not, or 16-bit values near their limit; with nodes that only move elements between
// them, and outputs that are also read on. Every value is [n, 4, 4, 4].
class RoundingModel {
 public:
  enum class Kind : std::uint8_t { unsigned_groups, signed_groups, mixed_groups, dynamic, half };
  static constexpr unsigned kind_count = 5;

  RoundingModel(unsigned seed, Kind kind) : random_(seed), kind_(kind) {
    values_.push_back(is_half() ? apply("Cast <to = 10>", "x") : quantise("x"));
    for (int layer = 0; layer < 6; ++layer) {
      const std::string value = is_half() ? add_half_layer() : add_layer();
      values_.push_back(chance(4) ? value : quantise(value));
    }
  }

  [[nodiscard]] std::string bytes() {
    std::vector<std::string> outputs;
    for (const std::string& value : values_) {
      if (value == values_.back() || (value != "x" && chance(6)))
        outputs.push_back(fmt::format("{}[n, 4, 4, 4] {}", floats(), value));
    }
    const std::string text = fmt::format(
        R"(<ir_version: 9, opset_import: ["" : 19]> g (float[n, 4, 4, 4] x) => ({}) <{}> {{ {} }})",
        fmt::join(outputs, ", "), fmt::join(weights_, ", "), nodes_);
    onnx::ModelProto model;
    check_invariant(onnx::OnnxParser::Parse(model, text.c_str()).IsOK());
    return model.SerializeAsString();
  }

 private:
  [[nodiscard]] bool is_half() const { return kind_ == Kind::half; }
  [[nodiscard]] const char* floats() const { return is_half() ? "float16" : "float"; }
  bool chance(unsigned one_in) { return random_() % one_in == 0; }
  std::string any_value() { return values_[random_() % values_.size()]; }
  float between(float low, float high) {
    return std::uniform_real_distribution(low, high)(random_);
  }

  template <class... Inputs>
  std::string apply(std::string_view op, const Inputs&... inputs) {
    const std::string name = fmt::format("v{}", name_count_++);
    nodes_ += fmt::format("{} = {} ({})\n", name, op,
                          fmt::join(std::vector<std::string>{inputs...}, ", "));
    return name;
  }

  template <class Number>
  std::string constant(std::string_view type, const std::vector<Number>& numbers) {
    const std::string name = fmt::format("w{}", name_count_++);
    weights_.push_back(fmt::format("{} {} = {{{}}}", type, name, fmt::join(numbers, ", ")));
    return name;
  }

  std::string number(float value) {
    const std::string name = constant("float", std::vector{fmt::format("{:f}", value)});
    return is_half() ? apply("Cast <to = 10>", name) : name;
  }

  std::string numbers(std::string_view shape, std::size_t count, float largest) {
    std::vector<std::string> elements(count);
    for (std::string& element : elements) element = fmt::format("{:f}", between(-largest, largest));
    const std::string name = constant(fmt::format("float[{}]", shape), elements);
    return is_half() ? apply("Cast <to = 10>", name) : name;
  }

  std::string integers(std::string_view shape) {
    std::vector<int> elements(16);
    for (int& element : elements) element = static_cast<int>(random_() % 255) - 127;
    return constant(fmt::format("int8[{}]", shape), elements);
  }

  std::string matrix(std::string_view shape) {
    const std::string stored = integers(shape);
    const std::string scale = number(0.007F);
    return apply("DequantizeLinear", stored, scale, constant("int8", std::vector{0}));
  }

  std::string quantise(const std::string& value) {
    if (is_half() || kind_ == Kind::dynamic) return value;
    const bool is_signed =
        kind_ == Kind::signed_groups || (kind_ == Kind::mixed_groups && chance(2));
    const int zero =
        (chance(4) ? 0 : 120 + static_cast<int>(random_() % 16)) - (is_signed ? 128 : 0);
    const std::string scale = number(between(0.005F, 0.03F));
    const std::string point = constant(is_signed ? "int8" : "uint8", std::vector{zero});
    return apply("DequantizeLinear", apply("QuantizeLinear", value, scale, point), scale, point);
  }

  std::string move_elements(const std::string& value) {
    switch (random_() % 5) {
      case 0:
        return apply("Reshape", value, constant("int64[4]", std::vector{-1, 4, 4, 4}));
      case 1:
        return apply("Reshape", value, apply("Shape", any_value()));
      case 2:
        return apply("Transpose <perm = [0, 2, 3, 1]>", value);
      case 3:
        return apply("MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]>", value);
      default:
        return apply("Identity", value);
    }
  }

  // As ONNX Runtime's dynamic quantiser writes a product.
  std::string add_dynamic_product(const std::string& value) {
    const std::string stem = fmt::format("d{}", name_count_++);
    nodes_ += fmt::format("{0}q, {0}s, {0}z = DynamicQuantizeLinear({1})\n", stem, value);
    const std::string scale = apply("Mul", stem + "s", number(0.007F));
    const std::string stored = integers("4, 4");
    const std::string sums =
        apply("MatMulInteger", stem + "q", stored, stem + "z", constant("int8", std::vector{0}));
    return apply("Mul", apply("Cast <to = 1>", sums), scale);
  }

  std::string add_layer() {
    const std::string last = values_.back();
    const auto product = [&] {
      return kind_ == Kind::dynamic ? add_dynamic_product(last)
                                    : apply("MatMul", last, matrix("4, 4"));
    };
    switch (random_() % 9) {
      case 0:
        return apply(chance(2) ? "Add" : "Mul", last, any_value());
      case 1:
        return product();
      case 2: {
        const std::string result = product();
        return apply("Add", result, numbers("4", 4, 1));
      }
      case 3:
        return apply(chance(2) ? "Relu" : "Sigmoid", last);
      case 4:
        return apply("Relu", apply("Conv", last, matrix("4, 4, 1, 1")));
      case 5:
      case 6:
        return apply("Conv", last, matrix("4, 4, 1, 1"));
      default:
        return move_elements(last);
    }
  }

  std::string add_half_layer() {
    std::string value = values_.back();
    switch (random_() % 6) {
      case 0:
        return apply(chance(2) ? "Add" : "Max", value, any_value());
      case 1:
        return apply("LayerNormalization", value, numbers("4", 4, 2));
      case 2:
        return move_elements(value);
      case 3:
        return apply("Tanh", value);
      default:
        value = apply("MatMul", value, numbers("4, 4", 16, 50'000));
        for (auto count = random_() % 3; count > 0; --count) value = move_elements(value);
        return apply("Mul", value, number(0.0001F));
    }
  }

  std::mt19937 random_;
  Kind kind_;
  std::string nodes_;
  std::vector<std::string> weights_;
  std::vector<std::string> values_;
  int name_count_ = 0;
};

}  // namespace stagepipe
