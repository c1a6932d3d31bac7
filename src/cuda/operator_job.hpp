// The argument of a user's kernel.
#pragma once

#include "cuda/jobs.hpp"

namespace pestle::cuda {

struct OperatorJob {
    static constexpr int kMostArrays = 32;
    static constexpr int kMostAxes = 8;

    struct Array {
        void* data;  ///< Null for one number from the host, which is in `value`.
        Index value;
        Index size;
        Index shape[kMostAxes];
        int axes;
        int dtype;
    };

    Faults faults;
    int input_count;
    int output_count;
    Array arrays[kMostArrays];  ///< The inputs, and then the outputs.
};

}  // namespace pestle::cuda
