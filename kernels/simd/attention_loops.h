#pragma once

#include "kernels/attention.h"
#include "kernels/simd/vectors.h"

// NOLINTBEGIN(modernize-avoid-c-arrays, modernize-loop-convert): see vectors.h.
namespace stagepipe::kernels {

// `Element` is what the cache holds.
template <class Cpu, class Element>
class AttentionLoops {
 public:
  static bool store_head(const Attention& attention, std::size_t head) {
    const std::size_t size = attention.form.size;
    for (std::size_t token = 0; token < attention.token_count; ++token) {
      const TokenPlace& place = attention.tokens[token];
      float key[CacheForm::max_size];
      turn(attention, place, attention.keys.first + token * attention.keys.stride + head * size,
           key);
      const float* value = attention.values.first + token * attention.values.stride + head * size;
      int misfits = 0;
      for (std::size_t i = 0; i < size; ++i)
        misfits += static_cast<int>(!fits(key[i])) + static_cast<int>(!fits(value[i]));
      if (misfits > 0) return false;

      Element* keys = keys_at(attention, place.blocks, head, place.position);
      Element* values = values_at(attention, place.blocks, head, place.position);
      for (std::size_t i = 0; i < size; ++i) {
        keys[i * block_tokens] = static_cast<Element>(key[i]);
        values[i] = static_cast<Element>(value[i]);
      }
    }
    return true;
  }

  static void attend_tile(const Attention& attention, const QueryTile& tile, float* scratch) {
    with_constant<QueryTile::max_queries>(
        tile.count, [&]<std::size_t Rows> { attend_rows<Rows>(attention, tile, scratch); });
  }

 private:
  using Floats = Cpu::Floats;
  static constexpr std::size_t lanes = Cpu::lanes;
  static constexpr std::size_t block_tokens = CacheForm::block_tokens;
  static constexpr float lowest = -__builtin_inff();

  // The keys that some query of a tile sees, and where their scores go.
  struct Span {
    const std::int32_t* blocks;
    std::size_t head;
    std::size_t begin;  // A block's first position.
    std::size_t end;
    float* scores;  // [rows, stride], from `begin` on.
    std::size_t stride;
  };

  static bool fits(float number) {
    return __builtin_fabsf(number) <= (sizeof(Element) == 2 ? 65504.0F : __FLT_MAX__);
  }

  static Element* head_at(const Attention& attention, const std::int32_t* blocks, std::size_t head,
                          std::size_t position) {
    const auto block = static_cast<std::size_t>(blocks[position / block_tokens]);
    return reinterpret_cast<Element*>(attention.cache) +
           (block * attention.form.heads + head) * attention.form.head_elements();
  }

  static Element* keys_at(const Attention& attention, const std::int32_t* blocks, std::size_t head,
                          std::size_t position) {
    return head_at(attention, blocks, head, position) + position % block_tokens;
  }

  static Element* values_at(const Attention& attention, const std::int32_t* blocks,
                            std::size_t head, std::size_t position) {
    return head_at(attention, blocks, head, position) + block_tokens * attention.form.size +
           position % block_tokens * attention.form.padded_size();
  }

  [[gnu::always_inline]] static Floats read(const Element* elements) {
    if constexpr (sizeof(Element) == 2)
      return Cpu::widen_fp16(load<typename Cpu::Shorts>(elements));
    else
      return load<Floats>(elements);
  }

  static void turn(const Attention& attention, const TokenPlace& place,
                   const float* __restrict from, float* __restrict to) {
    const std::size_t pairs = attention.turned_pairs;
    for (std::size_t i = 2 * pairs; i < attention.form.size; ++i) to[i] = from[i];
    const auto turn_pair = [&](std::size_t pair, std::size_t one, std::size_t other) {
      to[one] = from[one] * place.cosines[pair] - from[other] * place.sines[pair];
      to[other] = from[other] * place.cosines[pair] + from[one] * place.sines[pair];
    };
    if (attention.interleaved) {
      for (std::size_t pair = 0; pair < pairs; ++pair) turn_pair(pair, 2 * pair, 2 * pair + 1);
    } else {
      for (std::size_t pair = 0; pair < pairs; ++pair) turn_pair(pair, pair, pair + pairs);
    }
  }

  template <std::size_t Rows>
  static void attend_rows(const Attention& attention, const QueryTile& tile, float* scratch) {
    const std::size_t size = attention.form.size;
    const std::size_t group = attention.heads / attention.form.heads;
    const auto token_of = [&](std::size_t row) { return (tile.first + row) / group; };
    const auto head_of = [&](std::size_t row) {
      return tile.head * group + (tile.first + row) % group;
    };
    const auto end_of = [&](std::size_t row) {
      return attention.tokens[token_of(row)].position + 1;
    };
    const auto begin_of = [&](std::size_t row) {
      return attention.window == 0 ? 0 : end_of(row) - lesser(end_of(row), attention.window);
    };
    Span span{attention.tokens[token_of(0)].blocks,
              tile.head,
              begin_of(0) / block_tokens * block_tokens,
              end_of(Rows - 1),
              scratch + Rows * size,
              0};
    span.stride = (span.end - span.begin + 63) / 64 * 64 + 16;

    for (std::size_t row = 0; row < Rows; ++row) {
      turn(attention, attention.tokens[token_of(row)],
           attention.queries.first + token_of(row) * attention.queries.stride + head_of(row) * size,
           scratch + row * size);
    }
    score<Rows>(attention, span, scratch, tile.is_cold);
    for (std::size_t row = 0; attention.biases != nullptr && row < Rows; ++row) {
      const float* biases =
          attention.biases + (head_of(row) + 1) * attention.bias_length - end_of(row);
      float* scores = span.scores + row * span.stride;
      for (std::size_t key = begin_of(row), end = end_of(row); key < end; ++key)
        scores[key - span.begin] += biases[key];
    }

    float shares[Rows];
    float* results[Rows];
    for (std::size_t row = 0; row < Rows; ++row) {
      shares[row] =
          1 / weigh(attention, span.scores + row * span.stride, begin_of(row) - span.begin,
                    end_of(row) - span.begin, span.end - span.begin,
                    attention.sinks != nullptr ? attention.sinks[head_of(row)] : lowest);
      results[row] = attention.result + (token_of(row) * attention.heads + head_of(row)) * size;
    }
    constexpr std::size_t vectors = Cpu::attention_vectors;
    std::size_t first = 0;
    for (; first + vectors * lanes <= size; first += vectors * lanes)
      mix<Rows, vectors>(attention, span, first, shares, results);
    for (; first < size; first += lanes) mix<Rows, 1>(attention, span, first, shares, results);
  }

  template <std::size_t Rows>
  [[gnu::noinline]] static void score(const Attention& attention, const Span& span,
                                      const float* queries, bool is_cold) {
    constexpr std::size_t vectors = Cpu::attention_vectors;
    const std::size_t size = attention.form.size;
    const std::size_t last = (span.end - 1) / lanes * lanes;
    for (std::size_t position = span.begin; position < span.end; position += vectors * lanes) {
      const Element* keys[vectors];
      const Element* next_keys[vectors];
      for (std::size_t v = 0; v < vectors; ++v) {
        keys[v] = keys_at(attention, span.blocks, span.head, lesser(position + v * lanes, last));
        next_keys[v] = keys_at(attention, span.blocks, span.head,
                               lesser(position + (v + vectors) * lanes, last));
      }
      Floats sums[Rows][vectors] = {};
      for (std::size_t i = 0; i < size; ++i) {
        Floats key[vectors];
#pragma GCC unroll 4
        for (std::size_t v = 0; v < vectors; ++v) {
          key[v] = read(keys[v] + i * block_tokens);
          if (is_cold && v * lanes % block_tokens == 0) {  // The next keys, and these values.
            __builtin_prefetch(next_keys[v] + i * block_tokens);
            __builtin_prefetch(keys[v] + (size + i) * block_tokens, 0, 2);
          }
        }
#pragma GCC unroll 32
        for (std::size_t j = 0; j < Rows * vectors; ++j) {
          Floats& sum = sums[j / vectors][j % vectors];
          sum = Cpu::fma(splat<Floats>(queries[j / vectors * size + i]), key[j % vectors], sum);
        }
      }
#pragma GCC unroll 32
      for (std::size_t j = 0; j < Rows * vectors; ++j) {
        store(span.scores + j / vectors * span.stride + position - span.begin + j % vectors * lanes,
              sums[j / vectors][j % vectors] * attention.scale);
      }
    }
  }

  // Turns the scores from `begin` to `end` into weights, and the others up to `count` into zeros.
  // Returns their total, which is summed in 16 lanes on every processor.
  static float weigh(const Attention& attention, float* scores, std::size_t begin, std::size_t end,
                     std::size_t count, float sink) {
    constexpr std::size_t vectors = block_tokens / lanes;
    count = (count + block_tokens - 1) / block_tokens * block_tokens;
    for (std::size_t i = 0; attention.softcap > 0 && i < count; i += lanes) {
      const Floats grown = exponential<Cpu>(load<Floats>(scores + i) * (2 / attention.softcap));
      store(scores + i, (grown - 1) / (grown + 1) * attention.softcap);
    }
    for (std::size_t i = 0; i < begin; ++i) scores[i] = lowest;
    for (std::size_t i = end; i < count; ++i) scores[i] = lowest;

    auto tops = splat<Floats>(sink);
    for (std::size_t i = 0; i < count; i += lanes) tops = greater(tops, load<Floats>(scores + i));
    float top = sink;
    for (std::size_t lane = 0; lane < lanes; ++lane) top = greater<float>(top, tops[lane]);

    Floats totals[vectors] = {};
    for (std::size_t i = 0; i < count; i += block_tokens) {
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) {
        const Floats weights = exponential<Cpu>(load<Floats>(scores + i + v * lanes) - top);
        store(scores + i + v * lanes, weights);
        totals[v] += weights;
      }
    }
    float total = exponential<Cpu>(splat<Floats>(sink - top))[0];
    for (std::size_t lane = 0; lane < block_tokens; ++lane)
      total += totals[lane / lanes][lane % lanes];
    return total;
  }

  // The weighted sums of the values' elements from `first` on.
  template <std::size_t Rows, std::size_t Vectors>
  [[gnu::noinline]] static void mix(const Attention& attention, const Span& span, std::size_t first,
                                    const float* shares, float* const* results) {
    const std::size_t padded_size = attention.form.padded_size();
    Floats sums[Rows][Vectors] = {};
    for (std::size_t block = span.begin; block < span.end; block += block_tokens) {
      const Element* values = values_at(attention, span.blocks, span.head, block) + first;
      const float* weights = span.scores + (block - span.begin);
      const std::size_t count = lesser(block_tokens, span.end - block);
      for (std::size_t token = 0; token < count; ++token, values += padded_size) {
        Floats value[Vectors];
#pragma GCC unroll 4
        for (std::size_t v = 0; v < Vectors; ++v) value[v] = read(values + v * lanes);
#pragma GCC unroll 32
        for (std::size_t j = 0; j < Rows * Vectors; ++j) {
          Floats& sum = sums[j / Vectors][j % Vectors];
          sum = Cpu::fma(splat<Floats>(weights[j / Vectors * span.stride + token]),
                         value[j % Vectors], sum);
        }
      }
    }
#pragma GCC unroll 32
    for (std::size_t j = 0; j < Rows * Vectors; ++j) {
      const Floats result = sums[j / Vectors][j % Vectors] * shares[j / Vectors];
      float* const place = results[j / Vectors] + first + j % Vectors * lanes;
      if (Vectors > 1 || first + lanes <= attention.form.size)
        store(place, result);
      else
        __builtin_memcpy(place, &result, (attention.form.size - first) * sizeof(float));
    }
  }
};

}  // namespace stagepipe::kernels
// NOLINTEND(modernize-avoid-c-arrays, modernize-loop-convert)
