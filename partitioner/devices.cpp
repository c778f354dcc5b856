#include "partitioner/devices.h"

#include <algorithm>
#include <vector>

#include "backend/device/providers.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {

DeviceChoice DeviceChoice::parse(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "cpu") return {};
  const std::vector<std::string_view> parts = split(word, ':');
  DeviceChoice choice{std::string(parts.empty() ? "" : trim(parts.front()))};
  if (parts.size() == 2) choice.index = parse_number<std::uint32_t>(trim(parts.back()));
  if (!std::ranges::contains(device_kinds(), choice.kind) || (parts.size() > 1 && !choice.index)) {
    fail(ErrorKind::invalid, "{} is not a device; write cpu, or one of {}, perhaps with :N",
         quote(text), list(device_kinds()));
  }
  return choice;
}

std::string DeviceChoice::text() const {
  if (kind.empty()) return "cpu";
  return index ? fmt::format("{}:{}", kind, *index) : kind;
}

const proto::Adapter& choose_adapter(const proto::Devices& devices, const DeviceChoice& choice,
                                     std::size_t turn) {
  const auto refuse = [&](const std::string& why) {
    fail(ErrorKind::invalid, "{} cannot be used: {}", choice.text(), why);
  };
  if (const auto lack = devices.lacks().find(choice.kind); lack != devices.lacks().end())
    refuse(lack->second);
  std::vector<const proto::Adapter*> all;
  std::vector<std::string> names;
  for (const proto::Adapter& adapter : devices.adapters()) {
    if (adapter.kind() != choice.kind) continue;
    all.push_back(&adapter);
    names.push_back(describe_adapter(adapter));
  }
  if (choice.index.value_or(0) >= all.size()) refuse("the host has only " + list(names));
  // A rank would rather share a discrete GPU than have a lesser one to itself.
  const auto best = std::ranges::count_if(all, [&](const proto::Adapter* each) {
    return each->is_software() == all.front()->is_software() &&
           each->shares_host_memory() == all.front()->shares_host_memory();
  });
  const proto::Adapter& adapter = *all[choice.index.value_or(turn % best)];
  if (adapter.is_software() && !devices.allows_software()) {
    refuse(
        fmt::format("it would be {}; install a GPU's Vulkan driver, or for tests set "
                    "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1",
                    describe_adapter(adapter)));
  }
  return adapter;
}

}  // namespace stagepipe
