#include "tensor/data_type.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace stagepipe {
namespace {

struct TypeFacts {
  std::string_view name;
  std::size_t bits = 0;
};

// Indexed by ONNX's number.
constexpr auto facts = std::to_array<TypeFacts>({
    {"UNDEFINED", 0},    {"FP32", 32},  {"UINT8", 8},     {"INT8", 8},        {"UINT16", 16},
    {"INT16", 16},       {"INT32", 32}, {"INT64", 64},    {"BYTES", 0},       {"BOOL", 8},
    {"FP16", 16},        {"FP64", 64},  {"UINT32", 32},   {"UINT64", 64},     {"COMPLEX64", 64},
    {"COMPLEX128", 128}, {"BF16", 16},  {"FP8E4M3FN", 8}, {"FP8E4M3FNUZ", 8}, {"FP8E5M2", 8},
    {"FP8E5M2FNUZ", 8},  {"UINT4", 4},  {"INT4", 4},      {"FP4E2M1", 4},     {"FP8E8M0", 8},
    {"UINT2", 2},        {"INT2", 2},
});

TypeFacts facts_of(DataType type) {
  return type == parts_type ? TypeFacts{"PARTS"} : facts.at(std::to_underlying(type));
}

}  // namespace

DataType data_type_from_onnx(std::int64_t number) {
  return number > 0 && number < std::ssize(facts) ? static_cast<DataType>(number)
                                                  : DataType::undefined;
}

std::size_t element_bits(DataType type) { return facts_of(type).bits; }

std::string_view name_of(DataType type) { return facts_of(type).name; }

std::optional<DataType> data_type_named(std::string_view name) {
  const auto* found = std::ranges::find(facts.begin() + 1, facts.end(), name, &TypeFacts::name);
  if (found == facts.end()) return std::nullopt;
  return data_type_from_onnx(found - facts.begin());
}

bool is_integer(DataType type) {
  return (type >= DataType::uint8 && type <= DataType::int64) || type == DataType::uint32 ||
         type == DataType::uint64;
}

bool is_number(DataType type) {
  return type == DataType::bf16 ||
         (type >= DataType::fp32 && type <= DataType::uint64 && type != DataType::string);
}

Half::Half(double number) : bits(std::bit_cast<std::uint16_t>(static_cast<_Float16>(number))) {}
Half::operator double() const { return static_cast<double>(std::bit_cast<_Float16>(bits)); }

BFloat::BFloat(double number) : bits(std::bit_cast<std::uint16_t>(static_cast<__bf16>(number))) {}
BFloat::operator double() const { return static_cast<double>(std::bit_cast<__bf16>(bits)); }

}  // namespace stagepipe
