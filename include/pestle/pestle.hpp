// The whole C++ interface.
#pragma once

#include "pestle/array.hpp"
#include "pestle/linear.hpp"
#include "pestle/matmul.hpp"
#include "pestle/quantize.hpp"
#include "pestle/runtime.hpp"
#include "pestle/weights.hpp"
