// Pestle's vector vocabulary as pestle::simd, for an operator that pestle.compile_op builds.
#pragma once

#include "pestle/op.hpp"
#include "simd/math.hpp"

namespace pestle {
namespace simd = PESTLE_ISA;
}
