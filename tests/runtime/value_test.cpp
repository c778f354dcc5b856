#include <cmath>
#include <limits>
#include <map>
#include <random>
#include <ranges>

#include "tensor/compare.h"
#include "tensor/value_map.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

Value of_size(std::size_t bytes) {
  return {DataType::uint8, {static_cast<std::int64_t>(bytes)}, Buffer(std::string(bytes, 'x'))};
}

TEST(ValueMap, ReplacingLeavesThePeak) {
  ValueMap map;
  map.set_profiling(true);
  map.insert(ValueId{1}, of_size(100));
  map.insert(ValueId{1}, of_size(60));
  EXPECT_EQ(map.current_bytes(), 60);
  EXPECT_EQ(map.peak_bytes(), 100);
}

TEST(ValueMap, RemovingHandsTheSameBytesOn) {
  ValueMap map;
  const Value value = of_size(40);
  map.extend({{ValueId{7}, value}, {ValueId{3}, of_size(1)}});
  EXPECT_EQ(map.get(ValueId{7})->bytes.data(), value.bytes.data());
  EXPECT_EQ(map.remove(ValueId{7}).value_or(Value()).bytes.data(), value.bytes.data());
  EXPECT_EQ(map.get(ValueId{7}), nullptr);
  EXPECT_FALSE(map.remove(ValueId{7}));
  EXPECT_EQ(map.size(), 1);
}

TEST(ValueMap, CountsAgreeWithATrivialModelWhileProfilingIsSwitched) {
  std::mt19937 random(1);
  ValueMap map;
  std::map<ValueId, std::size_t> sizes;
  bool on = false;
  std::size_t peak = 0;
  for (int round = 0; round < 5000; ++round) {
    const auto id = static_cast<ValueId>(random() % 8);
    const auto choice = random() % 40;
    if (choice < 3) {
      map.set_profiling(on = choice > 0);
    } else if (choice == 3) {
      ASSERT_EQ(map.remove_all().size(), std::exchange(sizes, {}).size());
    } else if (choice < 20) {
      ASSERT_EQ(map.remove(id).has_value(), sizes.erase(id) == 1);
    } else {
      map.insert(id, of_size(sizes[id] = random() % 100));
    }
    std::size_t current = 0;
    for (const auto& [held, size] : sizes) current += on ? size : 0;
    peak = on ? std::max(peak, current) : 0;
    ASSERT_EQ(map.current_bytes(), current);
    ASSERT_EQ(map.peak_bytes(), peak);
  }
}

TEST(Value, CountsElementsWithoutOverflow) {
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({3, 0, 2}), 0);
  EXPECT_FALSE(element_count({-1}));
  EXPECT_FALSE(element_count({1LL << 32, 1LL << 32}));
  EXPECT_FALSE(element_count({0, 1LL << 62, 4}));
}

TEST(Value, StringsSurvivePackingAndDamageIsNoticed) {
  const auto pool = std::make_shared<Pool>();
  const std::vector<std::string_view> strings{"", "two words", {"a\0b", 3}};
  const Buffer packed = pack_strings(strings, *pool);
  EXPECT_EQ(unpack_strings(packed), strings);
  for (const std::size_t size : {std::size_t{2}, packed.size() - 1}) {
    EXPECT_THAT([&] { return unpack_strings(packed.slice(0, size)); },
                fails_with(ErrorKind::invalid, "past the end"));
  }
}

TEST(SixteenBitFloats, EveryNumberSurvivesARoundTrip) {
  for (unsigned bits = 0; bits <= 0xFFFF; ++bits) {
    const auto half = static_cast<double>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits)));
    const auto bfloat =
        static_cast<double>(std::bit_cast<BFloat>(static_cast<std::uint16_t>(bits)));
    ASSERT_TRUE(std::isnan(half) || Half(half).bits == bits) << bits;
    ASSERT_TRUE(std::isnan(bfloat) ||
                (BFloat(bfloat).bits == bits && bfloat == std::bit_cast<float>(bits << 16U)))
        << bits;
  }
}

TEST(SixteenBitFloats, RoundToNearestEven) {
  EXPECT_EQ(Half(1.0).bits, 0x3C00);
  EXPECT_EQ(Half(1 + 0x1p-11).bits, 0x3C00);
  EXPECT_EQ(Half(1 + 0x3p-11).bits, 0x3C02);
  EXPECT_EQ(Half(0x1p-24).bits, 0x0001);
  EXPECT_EQ(Half(65519).bits, 0x7BFF);
  EXPECT_EQ(Half(65520).bits, 0x7C00);
}

TEST(Compare, AllowsAShareOfTheLargestMagnitudeAndNoMore) {
  const auto floats = [](const std::vector<float>& elements) {
    return tensor(DataType::fp32, {2}, elements);
  };
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  constexpr float infinity = std::numeric_limits<float>::infinity();
  EXPECT_TRUE(compare(floats({100, 0.009F}), floats({100, 0})));
  EXPECT_FALSE(compare(floats({100, 0.011F}), floats({100, 0})));
  EXPECT_TRUE(compare(floats({nan, infinity}), floats({nan, infinity})));
  EXPECT_FALSE(compare(floats({nan, 1}), floats({1, 1})));
  EXPECT_FALSE(compare(floats({infinity, 5}), floats({infinity, 1})));
  EXPECT_FALSE(compare(floats({0, 1e-9F}), floats({0, 0})));
  EXPECT_FALSE(compare(tensor<int>(DataType::int32, {1}, {1000001}),
                       tensor<int>(DataType::int32, {1}, {1000000})));
  EXPECT_FALSE(compare(tensor<float>(DataType::fp32, {1, 2}, {0, 0}), floats({0, 0})));
}

TEST(Value, EveryHalfWidensExactly) {
  const auto all = std::views::iota(0, 1 << 16) | std::ranges::to<std::vector<std::uint16_t>>();
  const Value halves = tensor(DataType::fp16, {std::ssize(all)}, all);
  for (const auto [half, got] :
       std::views::zip(halves.bytes.as<const Half>(), to_floats(DataType::fp16, halves.bytes))) {
    const auto wanted = static_cast<float>(static_cast<double>(half));
    ASSERT_TRUE(std::isnan(wanted) ? std::isnan(got)
                                   : got == wanted && std::signbit(got) == std::signbit(wanted))
        << half.bits;
  }
}

}  // namespace
}  // namespace stagepipe
