#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"
#include "base/sha256.h"

namespace stagepipe {

// A folder of tensors, each in a file named after its SHA-256. Several processes may use it at
// once: each holds a shared lock on the entries that it needs, and only unlocked ones are evicted.
class WeightCache {
 public:
  // An entry being written. It has a name only once it is whole and right.
  class Draft {
   public:
    Draft(WeightCache& cache, std::string sha256);
    ~Draft();
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;

    void append(std::string_view bytes);
    void commit();

   private:
    WeightCache& cache_;
    std::string sha256_;
    std::string path_;
    Descriptor file_;
    Sha256 hash_;
  };

  // An empty `folder` is the default one. Makes it. All calls throw `failed`, saying what to do.
  WeightCache(std::filesystem::path folder, std::uint64_t max_bytes);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

  // Whether the entry is there and intact. If so, it stays for as long as this object lives.
  [[nodiscard]] bool hold(const std::string& sha256);

  // Evicts the entries that were used longest ago, until `bytes` more are within the cap.
  void make_room(std::uint64_t bytes) const;

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path folder_;
  std::uint64_t max_bytes_;
  std::vector<Descriptor> held_;
};

}  // namespace stagepipe
