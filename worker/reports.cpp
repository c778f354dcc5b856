#include "worker/reports.h"

#include "runtime/text/printable.h"

namespace stagepipe {

proto::Profile describe_profile(std::uint32_t rank, const std::vector<NodeProfile>& nodes) {
  proto::Profile profile;
  for (const NodeProfile& node : nodes) {
    proto::Profile::Node& entry = *profile.add_nodes();
    entry.set_rank(rank);
    entry.set_name(printable(node.name));
    entry.set_op_type(printable(node.op_type));
    entry.set_runs(node.runs);
    entry.set_seconds(std::chrono::duration<double>(node.duration).count());
    for (const Shape& shape : node.output_shapes)
      entry.add_outputs()->mutable_shape()->Assign(shape.begin(), shape.end());
  }
  return profile;
}

}  // namespace stagepipe
