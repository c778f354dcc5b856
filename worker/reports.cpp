#include "worker/reports.h"

#include <unistd.h>

#include "backend/vulkan/adapters.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/process_memory.h"
#include "worker/weights/weight_cache.h"

namespace stagepipe {

proto::Profile describe_profile(const proto::Plan::Stage& planned,
                                const std::vector<ProgramRunner::SegmentProfile>& nodes) {
  proto::Profile profile;
  for (const ProgramRunner::SegmentProfile& node : nodes) {
    proto::Profile::Node& entry = *profile.add_nodes();
    entry.set_rank(planned.rank());
    entry.set_device(node.is_on_device ? planned.device() : "cpu");
    entry.set_name(printable(node.name));
    entry.set_op_type(printable(node.op_type));
    entry.set_runs(node.runs);
    entry.set_seconds(std::chrono::duration<double>(node.duration).count());
    for (const Shape& shape : node.output_shapes)
      entry.add_outputs()->mutable_shape()->Assign(shape.begin(), shape.end());
  }
  return profile;
}

proto::RankReport describe_memory(const proto::Host& host, const proto::Plan::Stage& planned,
                                  const Pool& pool) {
  proto::RankReport report;
  report.set_host(host.name());
  report.set_pid(getpid());
  report.set_budget_bytes(planned.budget_bytes());
  report.set_estimated_bytes(planned.estimated_bytes());
  report.set_weight_bytes(planned.weight_bytes());
  report.set_rss_bytes(resident_bytes());
  report.set_peak_rss_bytes(std::max(peak_resident_bytes(), report.rss_bytes()));
  report.set_device(planned.device());
  report.set_device_name(planned.device_name());
  report.set_device_budget_bytes(planned.device_budget_bytes());
  report.set_device_estimated_bytes(planned.device_estimated_bytes());
  if (planned.device_budget_bytes() > 0) {
    const VulkanMeter& meter = vulkan_meter();
    report.set_device_bytes(meter.used_bytes);
    report.set_device_peak_bytes(meter.peak_bytes);
    report.set_device_copied_bytes(meter.copied_bytes);
  }
  const Pool::Stats stats = pool.stats();
  proto::RankReport::Pool& counters = *report.mutable_pool();
  counters.set_in_use_bytes(stats.in_use_bytes);
  counters.set_idle_bytes(stats.idle_bytes);
  counters.set_peak_bytes(stats.peak_bytes);
  counters.set_hits(stats.hits);
  counters.set_misses(stats.misses);
  counters.set_fragmentation(stats.fragmentation);
  return report;
}

proto::Measurement describe_cache(const proto::Setup& setup) {
  proto::Measurement measurement;
  try {
    WeightCache cache(setup.cache_folder(), setup.cache_bytes());
    WeightCache::Draft(cache, "").append("x");
    measurement.set_cache_folder(printable(cache.folder().string()));
    measurement.set_cache_free_bytes(std::filesystem::space(cache.folder()).available);
  } catch (const std::exception& exception) {
    measurement.set_cache_error(to_error(exception).what());
  }
  return measurement;
}

}  // namespace stagepipe
