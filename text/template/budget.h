#pragma once

#include <cstddef>
#include <memory>

namespace stagepipe::jinja {

// Past any of these, loading or rendering throws `does_not_fit`.
constexpr std::size_t max_source_bytes = 1 << 20;
constexpr std::size_t max_name_bytes = 200;
constexpr std::size_t max_string_bytes = 32 << 20;  // Of any string, and so of the prompt.
constexpr std::size_t max_held_bytes = 512 << 20;   // Of all strings and lists of one rendering.
constexpr std::size_t max_range_items = 100'000;    // As in Jinja's sandbox.
constexpr std::size_t max_steps = 30'000'000;       // A step is a node, an item, or 16 bytes.
// These keep the stack under 1 MiB.
constexpr int max_source_nesting = 50;  // Of blocks and brackets.
constexpr int max_nesting = 100;        // Of lists and dicts.
constexpr int max_depth = 400;          // Of nodes within nodes, also through calls of macros.

// While one exists, the functions below count its thread's work and memory. Otherwise they do
// nothing. Whatever is allocated under it must be freed under it.
class Budget {
 public:
  Budget();
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
};

void spend_steps(std::size_t steps = 1);
void spend_on_bytes(std::size_t bytes);
void hold_memory(std::size_t bytes);
void release_memory(std::size_t bytes);

// The allocator for all that a template can make grow.
template <class T>
struct Counted {
  using value_type = T;

  Counted() = default;
  template <class Other>
  Counted(const Counted<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    hold_memory(count * sizeof(T));
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* items, std::size_t count) {
    release_memory(count * sizeof(T));
    std::allocator<T>().deallocate(items, count);
  }
  bool operator==(const Counted&) const = default;
};

void check_nesting(int nesting, int limit);

// Adds one to `nesting` for as long as it exists.
class Deeper {
 public:
  Deeper(int& nesting, int limit) : nesting_(nesting) {
    check_nesting(nesting + 1, limit);
    ++nesting;
  }
  ~Deeper() { --nesting_; }
  Deeper(const Deeper&) = delete;
  Deeper& operator=(const Deeper&) = delete;

 private:
  int& nesting_;
};

}  // namespace stagepipe::jinja
