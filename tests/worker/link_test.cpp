// One suite for all three links. It runs under `mpirun -n 2`: over MPI each process plays one end,
// and otherwise each plays both.
#include <algorithm>
#include <array>
#include <thread>

#include <gtest/gtest.h>
#include <sys/socket.h>

#include "base/queue.h"
#include "link/envelope.h"
#include "link/memory_link.h"
#include "link/mpi/mpi_world.h"
#include "link/receive_buffers.h"
#include "link/socket_link.h"

namespace stagepipe {
namespace {

MpiWorld* world = nullptr;

enum class Kind : std::uint8_t { memory, socket, mpi };

class End {
 public:
  explicit End(std::unique_ptr<Link> link) : link_(std::move(link)) {}

  void start() {
    link_->start({.receive_buffers = receive_buffers,
                  .on_message = [this](Message message) { inbox_.push(std::move(message)); },
                  .on_close = [this] { inbox_.close(); }});
  }

  // Byte i of each buffer is a function of i and of the header.
  void send(const std::string& header, const std::vector<std::size_t>& sizes = {}) {
    Message message{.header = header};
    for (const std::size_t size : sizes) {
      std::ranges::copy(pattern(header, size),
                        message.payload.emplace_back(outgoing->allocate(size)).as<char>().begin());
    }
    link_->send(std::move(message));
  }

  Message expect(const std::string& header, const std::vector<std::size_t>& sizes = {}) {
    Message message = inbox_.pop().value_or(Message{.header = "closed"});
    EXPECT_EQ(message.header, header);
    EXPECT_TRUE(
        std::ranges::equal(message.payload, sizes, [&](const Buffer& buffer, std::size_t size) {
          return buffer.text() == pattern(header, size);
        }));
    return message;
  }

  void close() { link_->close(); }

  std::shared_ptr<Pool> outgoing = std::make_shared<Pool>(Pool::Options{.poison = true});
  std::shared_ptr<Pool> incoming = std::make_shared<Pool>();
  std::shared_ptr<ReceiveBuffers> receive_buffers = std::make_shared<ReceiveBuffers>(incoming);

 private:
  static std::string pattern(const std::string& header, std::size_t size) {
    std::string bytes(size, '\0');
    const std::size_t salt = std::hash<std::string>()(header) % 1000;
    for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>((i + salt) % 251);
    return bytes;
  }

  Queue<Message> inbox_;
  std::unique_ptr<Link> link_;
};

class Links : public testing::TestWithParam<Kind> {
 protected:
  using Part = std::function<void(End&)>;

  static void play(const Part& near, const Part& far) {
    const auto act = [](const Part& part, std::unique_ptr<Link> link) {
      End end(std::move(link));
      part(end);
    };
    if (GetParam() == Kind::mpi) {
      static std::uint8_t channel = 0;
      act(world->rank() == 0 ? near : far,
          world->connect(1 - world->rank(), MpiWorld::Channel{channel++}));
      return;
    }
    auto [one, other] = make_memory_link();
    if (GetParam() == Kind::socket) {
      std::array<int, 2> sockets{};
      ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()), 0);
      one = make_socket_link(Descriptor(sockets[0]));
      other = make_socket_link(Descriptor(sockets[1]));
    }
    const std::jthread far_thread(act, far, std::move(other));
    act(near, std::move(one));
  }
};

class LinksBetweenProcesses : public Links {};

TEST_P(Links, CarryEverySizeIntactAndInOrderBothWays) {
  std::vector<std::vector<std::size_t>> payloads{
      {}, {0}, {1, 0, 3}, {0, 100'000, 0}, {10 * MpiWorld::chunk_bytes + 5, 7}};
  for (const std::size_t edge : {std::size_t{Envelope::max_inline_bytes}, MpiWorld::chunk_bytes}) {
    for (const std::size_t size : {edge - 1, edge, edge + 1}) payloads.push_back({size});
  }
  const auto part = [&](End& end) {
    end.start();
    for (std::size_t i = 0; i < payloads.size(); ++i) end.send(std::to_string(i), payloads[i]);
    for (std::size_t i = 0; i < payloads.size(); ++i) end.expect(std::to_string(i), payloads[i]);
    end.send(std::string(1_MiB, 'h'));
    end.expect(std::string(1_MiB, 'h'));
  };
  play(part, part);
}

// Sizes that straddle the end of any buffer, with now and then a payload that travels apart.
TEST_P(Links, KeepABurstOfSmallMessagesApart) {
  constexpr std::size_t count = 3000;
  const auto size_of = [](std::size_t i) { return i % 500 == 250 ? 100'000 : i % 700; };
  const auto part = [&](End& end) {
    end.start();
    for (std::size_t i = 0; i < count; ++i) end.send(std::to_string(i), {size_of(i)});
    for (std::size_t i = 0; i < count; ++i) end.expect(std::to_string(i), {size_of(i)});
  };
  play(part, part);
}

TEST_P(Links, DeliverWhatWasSentBeforeAClose) {
  play(
      [](End& end) {
        end.start();
        for (int i = 0; i < 50; ++i) end.send(std::to_string(i), {i % 2 == 0 ? 10U : 300'000U});
        end.close();
        end.send("too late");
        end.expect("closed");
      },
      [](End& end) {
        end.start();
        for (int i = 0; i < 50; ++i) end.expect(std::to_string(i), {i % 2 == 0 ? 10U : 300'000U});
        end.expect("closed");
      });
}

TEST_P(LinksBetweenProcesses, HoldBackPayloadsUntilTheReceiverHasRoom) {
  play(
      [](End& end) {
        end.start();
        for (int i = 0; i < 20; ++i) end.send(std::to_string(i), {1_MiB});
        end.expect("closed");
      },
      [](End& end) {
        end.receive_buffers->credit().set_limits({.payloads = 2});
        end.start();
        Message held;
        for (int i = 0; i < 20; ++i) held = end.expect(std::to_string(i), {1_MiB});
        EXPECT_EQ(end.incoming->stats().peak_bytes, 2_MiB);
      });
}

TEST_P(LinksBetweenProcesses, RefuseOnlyThePayloadThatCanNeverFit) {
  play(
      [](End& end) {
        end.start();
        end.send("fits", {2_MiB});
        end.send("fits alone", {2_MiB});
        end.send("too large", {1_MiB, 3_MiB});
        end.send("after", {100'000});
        end.expect("closed");
      },
      [](End& end) {
        end.incoming->configure({.limit_bytes = 3_MiB});
        end.start();
        end.expect("fits", {2_MiB});
        end.expect("fits alone", {2_MiB});
        EXPECT_EQ(end.expect("too large").refused_bytes, 4_MiB);
        end.expect("after", {100'000});
      });
}

INSTANTIATE_TEST_SUITE_P(All, Links, testing::Values(Kind::memory, Kind::socket, Kind::mpi));
INSTANTIATE_TEST_SUITE_P(All, LinksBetweenProcesses, testing::Values(Kind::socket, Kind::mpi));

}  // namespace
}  // namespace stagepipe

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  stagepipe::MpiWorld world;
  stagepipe::world = &world;
  return world.size() == 2 ? RUN_ALL_TESTS() : 2;
}
