// The whole C++ interface.
#pragma once

#include "pestle/array.hpp"
#include "pestle/audio.hpp"
#include "pestle/conv.hpp"
#include "pestle/embedding.hpp"
#include "pestle/fft.hpp"
#include "pestle/jagged.hpp"
#include "pestle/linear.hpp"
#include "pestle/matmul.hpp"
#include "pestle/quantize.hpp"
#include "pestle/recurrent.hpp"
#include "pestle/rows.hpp"
#include "pestle/runtime.hpp"
#include "pestle/sparse.hpp"
#include "pestle/training.hpp"
#include "pestle/transformer.hpp"
#include "pestle/weights.hpp"
