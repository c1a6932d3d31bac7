// Plain definitions to test against. They share no code or method with the library.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pestle/pestle.hpp"

namespace pestle::test {

/// The value of the bits of a float type of one or two bytes.
double decode(DType dtype, std::uint32_t bits);

/// The bits of the nearest value, found by search, with ties to even.
std::uint32_t encode(DType dtype, double value);

double read(DType dtype, const std::byte* address);
void write(DType dtype, std::byte* address, double value);

/// `value` as the nearest one of a float type.
double round_to(DType dtype, double value);

/// The relative distance between neighbouring values of a float type.
double precision_of(DType dtype);

double clamp_to(DType codes, double value);

double activate(Activation activation, double value);

}  // namespace pestle::test
