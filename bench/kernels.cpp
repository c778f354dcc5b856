// kernels ROWS: 10⁹ operations a second of our 4-bit product on one thread, over the matrices of
// products.py, which are too many for the processor's caches.

#include <chrono>
#include <cstring>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "kernels/instruction_set.h"
#include "tensor/pool.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace stagepipe;
  using kernels::MatrixForm;
  const std::size_t rows = argc > 1 ? std::stoul(argv[1]) : 1;
  constexpr std::size_t narrow = 960;
  constexpr std::size_t wide = 2560;
  constexpr std::size_t count = 64;
  const auto form_of = [&](std::size_t index) {
    return MatrixForm{.depth = index % 2 == 0 ? narrow : wide,
                      .columns = index % 2 == 0 ? wide : narrow,
                      .scales = MatrixForm::Scales::bf16};
  };
  const Buffer matrices = std::make_shared<Pool>()->allocate(count * form_of(0).bytes());
  std::memset(matrices.data(), 0x3C, matrices.size());
  const std::vector<float> input(rows * wide, 0.5F);
  std::vector<float> output(rows * wide);
  std::vector<std::byte> scratch(rows * wide * 2);

  const kernels::InstructionSet& set = *kernels::usable_instruction_sets().front();
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> took{};
  std::size_t done = 0;
  for (; took.count() < 0.3 || done % count != 0; ++done) {
    kernels::multiply({.form = form_of(done),
                       .matrix = matrices.data() + done % count * form_of(0).bytes(),
                       .may_round = true,
                       .row_count = rows,
                       .rows = input.data(),
                       .result = output.data(),
                       .scratch = scratch.data()},
                      set, {});
    took = std::chrono::steady_clock::now() - start;
  }
  fmt::println("{} {}", set.name,
               static_cast<double>(2 * done * rows * narrow * wide) / took.count() / 1e9);
}
