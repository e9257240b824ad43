#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The folders of this process's cgroup and of those above it, for a controller such as "cpu" or
/// "memory". The limits in all of them apply. `root` stands for "/".
std::vector<std::filesystem::path> cgroups_for(const std::string& controller,
                                               const std::filesystem::path& root);

}  // namespace lockstep::detail
