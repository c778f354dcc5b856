#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <string_view>

#include <boost/container_hash/hash.hpp>
#include <boost/unordered/unordered_flat_map.hpp>

namespace stagepipe::tokenizing {

// So that a file cannot choose keys that collide.
struct SaltedHash {
  using is_transparent = void;

  std::size_t salt = std::random_device()() * 0x9E3779B97F4A7C15U;

  std::size_t operator()(std::uint64_t key) const { return key ^ salt; }  // The table mixes it.

  std::size_t operator()(std::string_view key) const {
    std::size_t hash = salt;
    boost::hash_range(hash, key.data(), key.data() + key.size());
    return hash;
  }
};

template <class Key, class Value>
using Table = boost::unordered_flat_map<Key, Value, SaltedHash, std::equal_to<>>;

}  // namespace stagepipe::tokenizing
