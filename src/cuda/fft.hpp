// Transforms on cuFFT.
#pragma once

#include <span>

#include "cuda/queue.hpp"
#include "fft/problem.hpp"

namespace pestle::cuda {

/// Loads cuFFT at the first success, and returns its path. Otherwise throws with the cause.
std::string describe_fft();

/// Transforms the last one to three axes of dense arrays, without scaling. Only `Kind::complex` can
/// choose its direction, and `Kind::from_spectrum` overwrites its input.
void run_cufft(Queue& queue, fft::Kind kind, DType dtype, std::span<const Index> lengths,
               Index batch, bool is_inverse, void* input, void* output);

void transform(Queue& queue, const fft::Problem& problem);

void check_alignment(const Check& check, const char* name, const fft::Strided& array);

}  // namespace pestle::cuda
