// Holds each instruction set that this processor runs to the reference, and to giving the same bits
// whatever the company. It needs no library, so that tests/kernels/emulated.sh can build it for
// other processors. It prints a hash of each set's results.

#include <bit>
#include <cstdio>
#include <numeric>
#include <random>
#include <ranges>

#include "kernels/instruction_set.h"
#include "tests/kernels/reference.h"

namespace stagepipe::kernels {
namespace {

using Floats = std::vector<float>;

class Checker {
 public:
  explicit Checker(const InstructionSet& set) : set_(set) {}

  void check_product(unsigned seed) {
    start("product", seed);
    Product product{.form = random_form(), .may_round = draw(3) > 0, .row_count = 1 + draw(21)};
    const MatrixForm& form = product.form;
    std::vector<std::byte> packed(form.bytes());
    std::vector<std::vector<double>> columns;
    const std::size_t halves = form.is_gated ? 2 : 1;
    columns.reserve(form.columns * halves);
    for (std::size_t i = 0; i < form.columns * halves; ++i)
      columns.push_back(add_column(form, i / halves, i % halves, packed.data()));
    const Floats bias = floats(form.panels() * MatrixForm::panel_columns);
    Floats rows = floats(product.row_count * form.depth);
    // The largest sums that integers must hold, and a run with nothing to scale by.
    if (seed % 4 == 0) std::fill_n(rows.begin(), form.depth, seed % 8 == 0 ? -1.0F : 0.0F);
    product.matrix = packed.data();
    product.bias = draw(2) == 0 ? bias.data() : nullptr;

    const Floats all = run(product, rows, 1);
    for (std::size_t row = 0; row < product.row_count; ++row) {
      const auto own = std::span(rows).subspan(row * form.depth, form.depth);
      const auto result = std::span(all).subspan(row * form.columns, form.columns);
      expect(std::ranges::equal(run(product, own, 3), result), "a row differs alone");
      const std::vector<double> input = product.rounds()
                                            ? reference::rounded(own, product.run_length())
                                            : std::vector<double>(own.begin(), own.end());
      for (std::size_t column = 0; column < form.columns; ++column) {
        const auto sum = [&](std::size_t half) {
          const std::size_t width = form.panel_width();
          const std::size_t place =
              column / width * MatrixForm::panel_columns + half * width + column % width;
          return reference::dot(input, columns[column * halves + half]) +
                 (product.bias != nullptr ? bias[place] : 0);
        };
        expect_near(result[column],
                    form.is_gated ? sum(0) / (1 + std::exp(-sum(0))) * sum(1) : sum(0));
      }
    }
  }

  void check_float_product(unsigned seed) {
    start("product of floats", seed);
    const MatrixForm form{.depth = 1 + draw(100), .columns = 1 + draw(100), .bits = 32};
    const Floats weights = floats(form.depth * form.columns);
    std::vector<std::byte> packed(form.bytes());
    const std::size_t first = draw(form.depth);
    pack_rows(form, 0, std::as_bytes(std::span(weights).first(first * form.columns)),
              packed.data());
    pack_rows(form, first, std::as_bytes(std::span(weights).subspan(first * form.columns)),
              packed.data());
    const Product product{.form = form, .matrix = packed.data()};
    const Floats rows = floats((1 + draw(21)) * form.depth);
    const Floats all = run(product, rows, 1);
    for (std::size_t i = 0; i < all.size(); ++i) {
      double sum = 0;
      for (std::size_t k = 0; k < form.depth; ++k)
        sum += double{rows[i / form.columns * form.depth + k]} *
               weights[k * form.columns + i % form.columns];
      expect_near(all[i], sum);
    }
    expect(std::ranges::equal(run(product, std::span(rows).first(form.depth), 3),
                              std::span(all).first(form.columns)),
           "a row differs alone");
  }

  void check_attention(unsigned seed) {
    start("attention", seed);
    constexpr std::array sizes{4UZ, 16UZ, 40UZ, 64UZ, 80UZ, 128UZ};
    const CacheForm form{1 + draw(2), sizes.at(draw(sizes.size())), draw(2) == 0};
    const std::size_t heads = form.heads * (1 + draw(7));
    const std::size_t length = 1 + draw(90);
    const std::size_t stride = (heads + 2 * form.heads) * form.size;
    const Floats input = floats(length * stride);
    const Floats tables = floats(length * form.size);
    const Floats sinks = floats(heads);
    std::vector<std::int32_t> blocks{5, 2, 7, 0, 3, 6};
    std::vector<TokenPlace> places;
    places.reserve(length);
    for (std::size_t i = 0; i < length; ++i)
      places.push_back(
          {i, blocks.data(), &tables[i * form.size], &tables[i * form.size + form.size / 2]});
    const Attention whole{.form = form,
                          .heads = heads,
                          .scale = 0.4F,
                          .softcap = draw(3) == 0 ? 2.0F : 0,
                          .window = draw(2) * (1 + draw(40)),
                          .sinks = draw(3) == 0 ? sinks.data() : nullptr,
                          .turned_pairs = form.size / 4 * draw(3),
                          .interleaved = draw(2) == 0,
                          .tokens = places.data(),
                          .token_count = length,
                          .queries = {input.data(), stride},
                          .keys = {&input[heads * form.size], stride},
                          .values = {&input[(heads + form.heads) * form.size], stride}};

    std::vector<std::byte> cache(8 * form.block_bytes());
    const Floats all = run(whole, cache, length, 1);
    for (std::size_t i = 0; i < length * heads; ++i) {
      const std::vector<double> expected = reference::attended(whole, i / heads, i % heads);
      for (std::size_t j = 0; j < form.size; ++j) expect_near(all[i * form.size + j], expected[j]);
    }
    // Other blocks, which hold what the first run left.
    std::ranges::rotate(blocks, blocks.begin() + 1);
    expect(run(whole, cache, 1 + draw(20), 3) == all, "chunks change the result");
    expect(run(whole, cache, 1, 2) == all, "single tokens change the result");

    Attention misfit = whole;
    const Floats huge(input.size(), form.is_fp16 ? 7e4F : INFINITY);
    misfit.values.first = huge.data();
    misfit.cache = cache.data();
    expect(!store_keys(misfit, set_, {}), "a value past the cache's range is taken");
  }

  void check_delta_rule(unsigned seed) {
    start("delta rule", seed);
    const std::size_t count = 2 + draw(6);
    DeltaRule rule{.heads = 4,
                   .query_heads = 1UZ << draw(3),
                   .key_heads = 1UZ << draw(3),
                   .key_size = 1 + draw(6),
                   .value_size = 1 + draw(100),
                   .scale = 0.5F};
    Floats numbers = floats(count * rule.heads * (rule.key_size + rule.value_size) + 4);
    for (float& number : numbers) number /= 2;
    rule.queries = numbers.data();
    rule.keys = &numbers[1];
    rule.values = &numbers[2];
    rule.log_decays = &numbers[3];
    rule.rates = &numbers[4];
    const Floats first = floats(rule.heads * rule.key_size * rule.value_size);
    const auto in_two_runs = [&](std::size_t cut, std::size_t thread_count) {
      Floats result(count * rule.heads * rule.value_size);
      Floats state(first.size());
      rule.result = result.data();
      for (const StateRun& run : {StateRun{0, cut, first.data(), state.data()},
                                  StateRun{cut, count, state.data(), state.data()}})
        apply_delta_rule(rule, {&run, 1}, set_, threads(thread_count));
      return result;
    };
    const Floats all = in_two_runs(count, 1);
    const std::vector<double> expected =
        reference::by_delta_rule(rule, count, {first.begin(), first.end()});
    for (std::size_t i = 0; i < all.size(); ++i) expect_near(all[i], expected[i]);
    expect(in_two_runs(1 + draw(count - 1), 3) == all, "runs change the result");
  }

  int failures = 0;
  std::uint64_t hash = 0;

 private:
  void start(const char* subject, unsigned seed) {
    subject_ = subject;
    random_.seed(seed_ = seed);
  }

  std::size_t draw(std::size_t count) { return random_() % count; }

  Floats floats(std::size_t count) {
    Floats numbers(count);
    for (float& number : numbers) number = static_cast<float>(draw(20001)) / 10000 - 1;
    return numbers;
  }

  MatrixForm random_form() {
    return {.depth = 1 + draw(300),
            .columns = 1 + draw(100),
            .bits = 4UZ << draw(2),
            .block = draw(2) == 0 ? 32 : 16UZ << draw(5),
            .scales = static_cast<MatrixForm::Scales>(draw(3)),
            .zeros = static_cast<MatrixForm::Zeros>(draw(2) * draw(3)),
            .is_gated = draw(3) == 0};
  }

  // Returns its weights.
  std::vector<double> add_column(const MatrixForm& form, std::size_t column, std::size_t half,
                                 std::byte* packed) {
    const std::size_t levels = 1UZ << form.bits;
    Floats scales(form.blocks());
    Floats zeros(form.blocks(), static_cast<float>(levels) / 2);
    for (std::size_t block = 0; block < form.blocks(); ++block) {
      scales[block] = (static_cast<float>(draw(255)) - 127) / static_cast<float>(256 * levels);
      if (form.zeros != MatrixForm::Zeros::midpoint)
        zeros[block] = static_cast<float>(draw(levels));
      if (form.zeros == MatrixForm::Zeros::floats) zeros[block] += 0.25F;
    }
    expect(holds_exactly(form.scales, scales), "a short scale is said not to fit");
    std::vector<std::uint8_t> codes(form.blocks() * form.block * form.bits / 8);
    std::vector<double> weights;
    for (std::size_t i = 0; i < form.blocks() * form.block; ++i) {
      const std::size_t code = column < 2 ? column * (levels - 1) : draw(levels);
      codes[i * form.bits / 8] |= static_cast<std::uint8_t>(code << (i * form.bits % 8));
      weights.push_back((static_cast<double>(code) - zeros[i / form.block]) *
                        scales[i / form.block]);
    }
    pack_column(form, column, half, {codes.data(), scales.data(), zeros.data()}, packed);
    return weights;
  }

  // The tasks of several threads, in another order.
  static Threads threads(std::size_t count) {
    return {count, [](std::size_t tasks, const Threads::Task& task) {
              while (tasks > 0) task(--tasks);
            }};
  }

  [[nodiscard]] Floats run(Product product, std::span<const float> rows,
                           std::size_t thread_count) const {
    product.row_count = rows.size() / product.form.depth;
    Floats result(product.row_count * product.form.columns);
    std::vector<std::byte> scratch(product.scratch_bytes());
    product.rows = rows.data();
    product.result = result.data();
    product.scratch = scratch.data();
    multiply(product, set_, threads(thread_count));
    return result;
  }

  Floats run(const Attention& whole, std::vector<std::byte>& cache, std::size_t chunk,
             std::size_t thread_count) {
    const std::size_t width = whole.heads * whole.form.size;
    Floats result(whole.token_count * width);
    for (std::size_t first = 0; first < whole.token_count; first += chunk) {
      Attention part = whole;
      part.cache = cache.data();
      part.tokens += first;
      part.token_count = std::min(chunk, whole.token_count - first);
      for (Attention::Rows* rows : {&part.queries, &part.keys, &part.values})
        rows->first += first * rows->stride;
      part.result = &result[first * width];
      expect(store_keys(part, set_, threads(thread_count)), "finite values are refused");
      attend(part, set_, threads(thread_count));
    }
    return result;
  }

  void expect(bool holds, const char* fault) {
    if (!holds && failures++ < 10)
      std::printf("%s, %s %u: %s\n", set_.name, subject_, seed_, fault);
  }

  void expect_near(float actual, double expected) {
    hash = hash * 1'000'003 + std::bit_cast<std::uint32_t>(actual + 0.0F);
    expect(std::abs(actual - expected) <= 2e-5 * (1 + std::abs(expected)),
           "it is not the reference's");
  }

  const InstructionSet& set_;
  std::mt19937 random_;
  const char* subject_ = "";
  unsigned seed_ = 0;
};

}  // namespace
}  // namespace stagepipe::kernels

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace stagepipe::kernels;
  int failures = 0;
  std::uint64_t fused_hash = 0;
  for (const InstructionSet* set : usable_instruction_sets()) {
    Checker checker(*set);
    for (unsigned seed = 0; seed < 400; ++seed) checker.check_product(seed);
    for (unsigned seed = 0; seed < 40; ++seed) checker.check_float_product(seed);
    for (unsigned seed = 0; seed < 80; ++seed) checker.check_attention(seed);
    for (unsigned seed = 0; seed < 40; ++seed) checker.check_delta_rule(seed);
    std::printf("%s %016llx\n", set->name, static_cast<unsigned long long>(checker.hash));
    failures += checker.failures;
    if (fused_hash == 0) fused_hash = checker.hash;
    if (set != &portable_set && checker.hash != fused_hash) ++failures;
  }
  return failures > 0 ? 1 : 0;
}
