#include "base/byte_size.h"
#include "base/printable.h"
#include "base/utf8.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

TEST(ByteSize, ReadsSizesAsPeopleTypeThem) {
  for (const char* text :
       {"2g", "2G", "2 GiB", " 2gib ", "2Gi", "2048m", "2.0 GIB", "2147483648", "2147483648 B"}) {
    EXPECT_EQ(parse_bytes(text), 2_GiB) << text;
  }
  EXPECT_EQ(parse_bytes("1.5 GB"), 1'500'000'000);
  EXPECT_EQ(parse_bytes("0"), 0);
  for (const char* text : {"", "g", "-1g", "2 gigs", "nan", "inf", "1e30", "2g2"}) {
    EXPECT_THAT([&] { return parse_bytes(text); }, fails_with(ErrorKind::invalid, "512MiB"))
        << text;
  }
}

TEST(ByteSize, PrintsAboutThreeDigits) {
  EXPECT_EQ(format_bytes(0), "0 B");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
  EXPECT_EQ(format_bytes(301_MiB), "301 MiB");
}

TEST(Printable, KeepsTextAndEscapesTheRest) {
  EXPECT_EQ(printable("größe/层 😀"), "größe/层 😀");
  EXPECT_EQ(printable("a\n\x1b[2J\xff\xc2\x9b"), "a\\x0a\\x1b[2J\\xff\\xc2\\x9b");
}

TEST(Utf8, ConvertsBothWaysAndRefusesWhatIsNotUtf8) {
  EXPECT_EQ(from_utf8("aö层😀"), U"aö层😀");
  EXPECT_EQ(to_utf8(std::u32string(U"aö层😀")), "aö层😀");
  for (const char* text : {"\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe5\xb1", "\x80"})
    EXPECT_FALSE(is_utf8(text));
}

}  // namespace
}  // namespace stagepipe
