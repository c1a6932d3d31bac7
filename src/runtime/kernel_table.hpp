// The one table through which every kernel is reached.
#pragma once

#include "conv/kernels.hpp"
#include "embedding/kernels.hpp"
#include "fft/kernels.hpp"
#include "gemm/kernels.hpp"
#include "jagged/kernels.hpp"
#include "quantize/kernels.hpp"
#include "rnn/kernels.hpp"
#include "training/kernels.hpp"
#include "transformer/kernels.hpp"

namespace pestle {

struct KernelTable {
    QuantizeKernels quantize;
    GemmKernels gemm;
    ConvKernels conv;
    EmbeddingKernels embedding;
    fft::Kernels fft[2];  ///< For float32 and float64.
    fft::FeatureKernel features;
    JaggedKernels jagged;
    RecurrentKernels recurrent;
    TrainingKernels training;
    TransformerKernels transformer;
};

/// The table of the instruction set in use. An operation asks once, so that a concurrent set_isa
/// cannot mix two tables within it.
const KernelTable& kernels();

}  // namespace pestle
