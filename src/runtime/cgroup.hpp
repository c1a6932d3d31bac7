// The CPU quota of a Linux container.
#pragma once

#include <algorithm>
#include <climits>
#include <cmath>
#include <fstream>
#include <string>

namespace pestle {

/// The quota set directly on one control group, in CPUs, or infinity.
inline double cgroup_quota(const std::string& folder) {
    double quota = 0;
    double period = 0;
    // Version 2 has one file, in which "max" fails to parse; version 1 has two, and writes -1.
    if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
        std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
        std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    return quota > 0 && period > 0 ? quota / period : HUGE_VAL;
}

/// The tightest quota on the process's control group and its ancestors, rounded up to whole CPUs,
/// or INT_MAX. `membership` is the file that lists its groups, and `root` is where they are
/// mounted.
inline int cgroup_cpu_limit(const std::string& membership, const std::string& root) {
    double limit = INT_MAX;
    std::ifstream lines(membership);
    std::string id;
    std::string controllers;
    std::string group;
    while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') &&
           std::getline(lines, group)) {
        const bool unified = controllers.empty();
        if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
        const std::string mount = unified ? root : root + "/cpu";
        for (std::size_t end = group.size(); end != std::string::npos; end = group.rfind('/')) {
            group.resize(end);
            limit = std::min(limit, cgroup_quota(mount + group));
        }
    }
    return static_cast<int>(std::ceil(limit));
}

}  // namespace pestle
