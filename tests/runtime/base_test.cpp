#include <csignal>
#include <limits>

#include <fcntl.h>
#include <sys/mman.h>

#include "base/serial.h"
#include "base/watched_file.h"
#include "tensor/compare.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

bool agree(const std::vector<float>& one, const std::vector<float>& other) {
  return compare(tensor(DataType::fp32, {std::ssize(one)}, one),
                 tensor(DataType::fp32, {std::ssize(other)}, other))
      .has_value();
}

TEST(Compare, NoOutlierWidensTheTolerance) {
  for (const float outlier : {std::numeric_limits<float>::lowest(), -1e9F, -1e4F, 65504.0F}) {
    for (const std::size_t count : {1, 1000}) {
      const auto with = [&](std::vector<float> usual) {
        usual.insert(usual.end(), count, outlier);
        return usual;
      };
      EXPECT_FALSE(agree(with({1.01F, 2, 0}), with({1, 2, 0}))) << outlier;
      EXPECT_TRUE(agree(with({1, 2, 1e-5F}), with({1, 2, 0}))) << outlier;
      EXPECT_FALSE(agree(with({0.5F}), with({0}))) << outlier;
    }
    EXPECT_FALSE(agree({1, 2, outlier * 0.999F}, {1, 2, outlier}));
  }
}

TEST(Compare, SmallElementsAreHeldToTheUsualMagnitude) {
  EXPECT_TRUE(agree({3, 2e-9F}, {3, 1e-9F}));
  EXPECT_TRUE(agree({0.301F, 20, 90, 400}, {0.3F, 20, 90, 400}));
}

TEST(Serial, ATaskThatThrowsStopsNoOther) {
  Serial serial;
  int done = 0;
  const auto throwing = [&] {
    serial.post([&] { ++done; });
    throw std::bad_alloc();
  };
  EXPECT_THROW(serial.post(throwing), std::bad_alloc);
  serial.post([&] { ++done; });
  EXPECT_EQ(done, 2);
}

TEST(WatchedFile, AFaultInAnotherFileGoesToTheProgramsOwnHandler) {
  TemporaryFolder folder;
  const std::filesystem::path ours = folder.write("ours", std::string(8192, 'a'));
  const std::filesystem::path theirs = folder.write("theirs", std::string(8192, 'b'));
  const auto fault_in_both = [&] {
    static volatile std::sig_atomic_t status = 1;
    std::signal(SIGBUS, [](int) { std::_Exit(status); });
    const Buffer watched = WatchedFile::map(std::make_shared<WatchedFile>(ours));
    const Descriptor file(open(theirs.c_str(), O_RDONLY));
    const auto* other = static_cast<const volatile char*>(
        mmap(nullptr, 8192, PROT_READ, MAP_PRIVATE, file.get(), 0));
    std::filesystem::resize_file(ours, 0);
    std::filesystem::resize_file(theirs, 0);
    if (watched.text()[5000] == 0) status = 42;
    std::_Exit(other[5000]);
  };
  EXPECT_EXIT(fault_in_both(), testing::ExitedWithCode(42), "");
}

}  // namespace
}  // namespace stagepipe
