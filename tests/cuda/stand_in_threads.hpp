// CUDA's built-ins for the host, so that the kernels' own source runs there.
//
// The threads of a warp are fibres, which take turns at each operation on the warp. Warps run one
// after another, the last first.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA chose the names.
#define __shared__
#define __global__
#define __grid_constant__
#define PESTLE_END_THREAD() throw stand_in::EndOfThread()

struct Coordinates {
    unsigned x;
    unsigned y;
};
inline Coordinates threadIdx, blockIdx, blockDim, gridDim;

struct alignas(16) float4 {
    float parts[4];
};

namespace stand_in {

struct EndOfThread {};

void run_grid(Coordinates blocks, unsigned threads, unsigned shared_bytes,
              const std::function<void()>& kernel);

/// Waits for the rest of the warp, and returns what each thread has given. It ends the program if
/// one never comes.
const std::uint64_t* exchange(std::uint64_t word);

}  // namespace stand_in

inline void __syncwarp() {
    stand_in::exchange(0);
}

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, int source) {
    std::uint64_t word = 0;
    std::memcpy(&word, &value, sizeof value);
    std::memcpy(&value, stand_in::exchange(word) + source, sizeof value);
    return value;
}

inline unsigned __match_any_sync(unsigned /*mask*/, int value) {
    const std::uint64_t* words = stand_in::exchange(static_cast<unsigned>(value));
    unsigned peers = 0;
    for (unsigned lane = 0; lane < 32; ++lane)
        peers |= words[lane] == static_cast<unsigned>(value) ? 1U << lane : 0;
    return peers;
}

inline int __popc(unsigned bits) {
    return std::popcount(bits);
}

inline void __threadfence_system() {}
// NOLINTEND(bugprone-reserved-identifier)

template <class T>
void atomicAdd(T* target, T amount) {
    *target += amount;
}

inline unsigned atomicMax(unsigned* target, unsigned value) {
    const unsigned old = *target;
    *target = std::max(old, value);
    return old;
}
