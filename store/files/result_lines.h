#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

#include "base/descriptor.h"

namespace stagepipe {

// The results of a text job: a JSON object a line, in the input's order, each starting with its id.
class ResultLines {
 public:
  static constexpr std::string_view id_start = "stagepipe-";

  // An empty `path` is stdout. Throws `invalid` if it holds anything but such results.
  explicit ResultLines(std::filesystem::path path);

  // The next of the lines that are there, if it is whole and has this id. It is then kept.
  [[nodiscard]] std::optional<std::string> keep(std::string_view id);

  // The id of a whole line that `keep` did not keep, if it met one.
  [[nodiscard]] const std::string& other_id() const { return other_id_; }

  // Whether anything follows the lines that `keep` has read.
  [[nodiscard]] bool has_more() { return old_.peek() != std::ifstream::traits_type::eof(); }

  // Removes the lines that were not kept, and opens the file for more. These throw.
  void begin();
  void write(std::string_view id, std::string_view other_members);
  void finish();

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  std::ifstream old_;
  std::size_t kept_bytes_ = 0;
  std::string other_id_;
  Descriptor file_;
};

}  // namespace stagepipe
