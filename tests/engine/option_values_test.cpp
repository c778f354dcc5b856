#include "engine/options/option_values.h"

#include "server/http/address.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

TEST(OptionValues, ShapesAndDimensionsAsPeopleTypeThem) {
  for (const char* text : {"a=b=1x3x8", "a=b=1X3X8", " a=b = [1, 3, 8]", "a=b=(1,3,8)"}) {
    InputSizes choices;
    add_shape(text, choices);
    EXPECT_EQ(choices.shapes, (InputShapes{{"a=b", {1, 3, 8}}})) << text;
  }
  InputSizes choices;
  add_dimensions("batch=4, sequence = 16", choices);
  EXPECT_THAT(choices.dimensions,
              testing::ElementsAre(testing::Pair("batch", 4), testing::Pair("sequence", 16)));
  for (const char* text : {"3", "x=-1", "x=1xx3", "x=two"}) {
    EXPECT_THAT([&] { add_shape(text, choices); }, fails_with(ErrorKind::invalid, "INPUT=SHAPE"))
        << text;
    EXPECT_THAT([&] { add_dimensions(text, choices); }, fails_with(ErrorKind::invalid, "NAME=SIZE"))
        << text;
  }
}

TEST(OptionValues, AddressesAsPeopleTypeThem) {
  for (const char* text : {"127.0.0.1:81", ":81", "81", "HTTP://127.0.0.1:81/"}) {
    EXPECT_EQ(Address::parse(text).url(), "http://127.0.0.1:81") << text;
  }
  EXPECT_EQ(Address::parse("[::1]:0").url(), "http://[::1]:0");
  EXPECT_EQ(Address::parse("localhost").url(), "http://localhost:8000");
  for (const char* text : {"", "host:", "host:70000", "ftp://host:1", "host:1/v2"}) {
    EXPECT_THAT([&] { return Address::parse(text); },
                fails_with(ErrorKind::invalid, "not an address"))
        << text;
  }
}

TEST(Address, ASecureUrlHasItsSchemesPort) {
  EXPECT_EQ(Address::parse("HTTPS://host/", 443).url(), "https://host:443");
  EXPECT_EQ(Address::parse("https://host:8000", 443).port, 8000);
  EXPECT_EQ(Address::parse("host", 443).port, 8000);
}

}  // namespace
}  // namespace stagepipe
