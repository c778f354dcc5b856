#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"
#include "text/tokenizer/bounds.h"
#include "text/tokenizer/table.h"

namespace stagepipe::tokenizing {

// Finds the keys that a text starts with.
class Trie {
 public:
  // Replaces an earlier value. An empty key is never found.
  void insert(std::string_view key, std::uint32_t value) {
    if (key.empty()) return;
    if (!first_bytes_.contains(key.front())) first_bytes_ += key.front();
    Node* node = &roots_[static_cast<unsigned char>(key.front())];
    for (const unsigned char byte : key.substr(1)) {
      if (node->number == 0) node->number = ++parents_;
      if (parents_ >= max_trie_bytes)
        fail(ErrorKind::invalid, "the tokenizer's tokens have more than {} bytes", max_trie_bytes);
      node = &children_[node->number << 8U | byte];
    }
    node->value = value;
  }

  // Calls `visit(length, value)` for each, shortest first.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    if (text.empty()) return;
    Node node = roots_[static_cast<unsigned char>(text.front())];
    for (std::size_t length = 1;; ++length) {
      if (node.value != no_value) visit(length, node.value);
      if (node.number == 0 || length == text.size()) return;
      const auto child =
          children_.find(node.number << 8U | static_cast<unsigned char>(text[length]));
      if (child == children_.end()) return;
      node = child->second;
    }
  }

  // The first place from `begin` on where a key may start, or else the end.
  [[nodiscard]] std::size_t next_start(std::string_view text, std::size_t begin) const {
    if (first_bytes_.size() == 1) return std::min(text.find(first_bytes_[0], begin), text.size());
    const auto starts = [&](unsigned char byte) { return roots_[byte] != Node(); };
    return std::ranges::find_if(text.begin() + begin, text.end(), starts) - text.begin();
  }

 private:
  static_assert(max_trie_bytes <= 1U << 24U);
  static constexpr std::uint32_t no_value = UINT32_MAX;

  struct Node {
    std::uint32_t number = 0;  // 0 if it has no children.
    std::uint32_t value = no_value;

    bool operator==(const Node&) const = default;
  };

  std::string first_bytes_;  // Special tokens mostly share one, which is quick to look for.
  std::array<Node, 256> roots_;
  Table<std::uint32_t, Node> children_;  // By the parent's number and a byte.
  std::uint32_t parents_ = 0;
};

}  // namespace stagepipe::tokenizing
