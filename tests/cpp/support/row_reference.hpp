// The row formats, as their documents state them.
#pragma once

#include <cstdint>
#include <vector>

#include "test_matrix.hpp"

namespace pestle::test {

using Bytes = std::vector<std::uint8_t>;

/// Any format and layout, with widths on both sides of every kernel's limits.
RowSpec any_spec(Random& random);

Bytes encode_row(const RowSpec& spec, const std::vector<float>& values);
std::vector<double> decode_row(const RowSpec& spec, const std::uint8_t* bytes);

}  // namespace pestle::test
