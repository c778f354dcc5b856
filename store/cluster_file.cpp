#include "store/cluster_file.h"

#include <toml++/toml.h>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "base/words.h"

namespace stagepipe {
namespace {

constexpr int format_version = 1;

// A number means the same with or without quotes.
std::string text_of(const toml::node& value) {
  if (const auto* text = value.as_string()) return text->get();
  if (const auto* whole = value.as_integer()) return std::to_string(whole->get());
  if (const auto* real = value.as_floating_point()) return fmt::format("{}", real->get());
  fail(ErrorKind::invalid, "it must be a number or a string");
}

// "10Gbit", "100 Mbit/s" and "1 Gbps" count bits; "125MB/s" and "1 GiB/s" count bytes.
double parse_link(const std::string& text) {
  std::string rate = lowercase(trim(text));
  if (rate.ends_with("/s")) rate.resize(rate.size() - 2);
  for (const std::string_view bits : {"bit", "bits", "bps"}) {
    if (!rate.ends_with(bits)) continue;
    const std::uint64_t count = parse_bytes(rate.substr(0, rate.size() - bits.size()) + "b");
    if (count > 0) return static_cast<double>(count) / 8;
  }
  if (trim(text).ends_with("B/s") && parse_bytes(rate) > 0)
    return static_cast<double>(parse_bytes(rate));
  fail(ErrorKind::invalid, R"({} is not clearly a rate; write it like "10Gbit" or "125MB/s")",
       quote(text));
}

double parse_latency(const std::string& text) {
  const std::string time = lowercase(trim(text));
  for (const auto& [unit, seconds] : {std::pair<std::string_view, double>{"ms", 1e-3},
                                      {"us", 1e-6},
                                      {"µs", 1e-6},
                                      {"μs", 1e-6}}) {
    if (time.ends_with(unit))
      return seconds * parse_in_range(time.substr(0, time.size() - unit.size()), 0.0, 1e6);
  }
  fail(ErrorKind::invalid, R"({} is not clearly a time; write it like "50us" or "0.3ms")",
       quote(text));
}

template <class Read>
void for_each_key(const toml::table& table, const Read& read) {
  for (const auto& [key, value] : table) {
    try {
      read(lowercase(key.str()), value);
    } catch (const Error& error) {
      if (std::string_view(error.what()).starts_with("line ")) throw;
      throw error.at(fmt::format("line {}: {}", key.source().begin.line, printable(key.str())));
    }
  }
}

void add_ranks(const toml::table& table, std::vector<RankChoices>& ranks) {
  RankChoices rank;
  std::uint32_t count = 1;
  for_each_key(table, [&](const std::string& key, const toml::node& value) {
    if (key == "memory")
      rank.budget_bytes = parse_bytes(text_of(value));
    else if (key == "threads")
      rank.threads = parse_in_range(text_of(value), 1U, max_threads);
    else if (key == "speed")
      rank.speed = parse_in_range(text_of(value), 0.001, 1000.0);
    else if (key == "link")
      rank.link_bytes_per_second = parse_link(text_of(value));
    else if (key == "latency")
      rank.link_latency_seconds = parse_latency(text_of(value));
    else if (key == "device")
      rank.device = DeviceChoice::parse(text_of(value));
    else if (key == "device_memory")
      rank.device_budget_bytes = parse_bytes(text_of(value));
    else if (key == "count")
      count = parse_in_range(text_of(value), 1U, max_ranks);
    else
      fail(
          ErrorKind::invalid,
          "a rank has only memory, threads, speed, link, latency, device, device_memory and count");
  });
  ranks.insert(ranks.end(), count, rank);
  if (ranks.size() > max_ranks)
    fail(ErrorKind::invalid, "there may be {} ranks at most", max_ranks);
}

std::vector<RankChoices> read_ranks(const toml::table& document) {
  std::vector<RankChoices> ranks;
  for_each_key(document, [&](const std::string& key, const toml::node& value) {
    if (key == "format_version") {
      if (text_of(value) != std::to_string(format_version))
        fail(ErrorKind::invalid, "this stagepipe reads only {}", format_version);
    } else if (key == "rank" && value.is_array_of_tables() && ranks.empty()) {
      for (const toml::node& entry : *value.as_array()) add_ranks(*entry.as_table(), ranks);
    } else {
      fail(ErrorKind::invalid,
           "a cluster file has only format_version and [[rank]] tables, all spelled alike");
    }
  });
  if (ranks.empty()) fail(ErrorKind::invalid, "it has no [[rank]] table");
  return ranks;
}

}  // namespace

std::vector<RankChoices> read_cluster_file(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  try {
    return read_ranks(toml::parse(text));
  } catch (const toml::parse_error& error) {
    fail(ErrorKind::invalid, "{}: line {}: {}; sizes and rates need quotes", quote(path.string()),
         error.source().begin.line, printable(error.description()));
  } catch (const Error& error) {
    throw error.at(quote(path.string()));
  }
}

}  // namespace stagepipe
