#pragma once

#include <string>

namespace stagepipe {

namespace proto {
class Plan;
class Profile;
class Report;
}  // namespace proto

[[nodiscard]] std::string format_plan(const proto::Plan& plan);

// Each rank's estimate beside what was measured.
[[nodiscard]] std::string format_report(const proto::Report& report);

// The slowest nodes, and every operator.
[[nodiscard]] std::string format_profile(const proto::Profile& profile);

}  // namespace stagepipe
