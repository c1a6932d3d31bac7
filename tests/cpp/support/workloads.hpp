// One call of each family of operations, on layers and tables that the calls share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "pestle/pestle.hpp"

namespace pestle::test {

struct Workload {
    std::string name;
    /// Takes a number of rows up to kMostRows, and returns the result.
    std::function<std::vector<float>(std::int64_t rows, Executor* executor)> run;
};

inline constexpr std::int64_t kMostRows = 96;

std::vector<Workload> make_workloads();

}  // namespace pestle::test
