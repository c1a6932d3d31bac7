// What every kernel needs: its place in the grid, its warp, and its arrays.
//
// A thread holds one vector of simd/portable.hpp, so formats and formulas are the CPU's own source.
// Only this file names CUDA's built-ins, and all 32 threads of a warp reach each function on warps
// together.
#pragma once

#include "cuda/jobs.hpp"
#include "embedding/row_codecs.hpp"

namespace pestle::cuda {

static_assert(kLanes == kThreadColumns);
inline constexpr unsigned kWholeWarp = ~0U;

// ---- The grid ----

PESTLE_INLINE int lane() {
    return static_cast<int>(threadIdx.x) % kWarpThreads;
}
PESTLE_INLINE Index layer() {
    return blockIdx.y;
}

/// Shares the numbers from `begin` to `end` among teams of `kTeam` neighbouring threads of a layer.
template <int kTeam = 1, class Body>
PESTLE_INLINE void share(Index begin, Index end, const Body& body) {
    const Index step = Index{gridDim.x} * blockDim.x / kTeam;
    for (Index n = begin + (Index{blockIdx.x} * blockDim.x + threadIdx.x) / kTeam; n < end;
         n += step)
        body(n);
}

/// Shares the elements of a matrix among the threads of a layer.
template <class Body>
PESTLE_INLINE void share_matrix(Index rows, Index columns, const Body& body) {
    share(0, rows * columns, [&](Index n) PESTLE_INLINE_LAMBDA {
        const Index row = n / columns;
        body(row, n - row * columns);
    });
}

/// This warp's part of the block's shared memory.
PESTLE_INLINE std::byte* shared_memory(Index bytes_of_warp) {
    extern __shared__ float4 block_memory[];
    return reinterpret_cast<std::byte*>(block_memory) + threadIdx.x / kWarpThreads * bytes_of_warp;
}

template <class T>
PESTLE_INLINE void add_atomically(T* target, T amount) {
    atomicAdd(target, amount);
}

// ---- Warps ----

PESTLE_INLINE void wait_for_warp() {
    __syncwarp();
}

template <class T>
PESTLE_INLINE T from_lane(T value, int source) {
    return __shfl_sync(kWholeWarp, value, source);
}

/// Combines the threads' values with the commutative `combine`, and gives each the result.
template <class T, class Combine>
PESTLE_INLINE T fold_warp(T value, const Combine& combine) {
    for (int distance = kWarpThreads / 2; distance > 0; distance /= 2)
        value = combine(value, from_lane(value, lane() ^ distance));
    return value;
}
template <class T>
PESTLE_INLINE T sum_of_warp(T value) {
    return fold_warp(value, [](T a, T b) PESTLE_INLINE_LAMBDA { return a + b; });
}

struct Peers {
    int count;
    int before;  ///< How many have a lower lane.
};

/// The threads that have the same value as this one.
PESTLE_INLINE Peers find_peers(int value) {
    const unsigned peers = __match_any_sync(kWholeWarp, value);
    return {__popc(peers), __popc(peers & ((1U << lane()) - 1))};
}

// ---- Faults ----

/// Of the faults since the host last looked, the first to get here is kept.
PESTLE_INLINE void report(const Faults& faults, const Fault& fault, const char* message = nullptr) {
    if (faults.has_any != nullptr) atomicMax(faults.has_any, 1U);
    const unsigned number = faults.mailbox->read + 1;
    if (atomicMax(faults.claim, number) >= number) return;
    faults.mailbox->fault = fault;
    for (unsigned n = 0; message != nullptr && n + 1 < sizeof Mailbox::message; ++n) {
        faults.mailbox->message[n] = message[n];
        if (message[n] == '\0') break;
    }
    __threadfence_system();
    faults.mailbox->written = number;
}

// ---- Arrays ----

PESTLE_INLINE Index get(const Integers& array, Index position) {
    return array.is_wide ? static_cast<const Index*>(array.data)[position]
                         : static_cast<const std::int32_t*>(array.data)[position];
}
PESTLE_INLINE void set(const Integers& array, Index position, Index value) {
    if (array.is_wide) {
        static_cast<Index*>(array.data)[position] = value;
    } else {
        static_cast<std::int32_t*>(array.data)[position] = static_cast<std::int32_t>(value);
    }
}

/// The last number from 0 to `count` - 1 whose `start` is at most `value`, if the starts rise.
template <class Start>
PESTLE_INLINE Index find_owner(Index value, Index count, const Start& start) {
    Index low = 0;
    while (count - low > 1) {
        const Index middle = (low + count) / 2;
        (start(middle) <= value ? low : count) = middle;
    }
    return low;
}

/// Bytes that move in one instruction. Codecs read and write these copies, which stay in registers.
template <int kBytes>
struct alignas(kBytes) Piece {
    static constexpr int kWords = kBytes >= 4 ? kBytes / 4 : 1;
    using Word = std::conditional_t<kBytes == 1, std::uint8_t,
                                    std::conditional_t<kBytes == 2, std::uint16_t, std::uint32_t>>;

    [[nodiscard]] PESTLE_INLINE const std::byte* bytes() const {
        return reinterpret_cast<const std::byte*>(words);
    }

    Word words[kWords];
};

PESTLE_INLINE bool is_aligned(const void* address, int bytes) {
    return (reinterpret_cast<std::uintptr_t>(address) & static_cast<std::uintptr_t>(bytes - 1)) ==
           0;
}

template <int kBytes>
PESTLE_INLINE Piece<kBytes> load_aligned(const std::byte* source) {
    return *reinterpret_cast<const Piece<kBytes>*>(source);
}

/// Reads `count` bytes from anywhere, and zeroes the rest.
template <int kBytes>
PESTLE_INLINE Piece<kBytes> load_some(const std::byte* source, Index count) {
    using Word = typename Piece<kBytes>::Word;
    Piece<kBytes> piece{};
    unroll<kBytes>([&](int n) PESTLE_INLINE_LAMBDA {
        if (n < count)
            piece.words[n / 4] |=
                static_cast<Word>(static_cast<unsigned>(source[n]) << (n % 4 * 8));
    });
    return piece;
}

/// Writes the first `count` bytes of a piece anywhere.
template <int kBytes>
PESTLE_INLINE void store_piece(std::byte* target, const Piece<kBytes>& piece,
                               Index count = kBytes) {
    if (count >= kBytes && is_aligned(target, kBytes)) {
        *reinterpret_cast<Piece<kBytes>*>(target) = piece;
        return;
    }
    unroll<kBytes>([&](int n) PESTLE_INLINE_LAMBDA {
        if (n < count) target[n] = static_cast<std::byte>(piece.words[n / 4] >> (n % 4 * 8));
    });
}

/// The low bytes of a vector.
template <int kBytes>
PESTLE_INLINE Piece<kBytes> piece_of(I32 vector) {
    Piece<kBytes> piece;
    unroll<Piece<kBytes>::kWords>([&](int n) PESTLE_INLINE_LAMBDA {
        piece.words[n] = static_cast<typename Piece<kBytes>::Word>(vector.lane[n]);
    });
    return piece;
}

template <class Body>
PESTLE_INLINE auto with_element(RowCodec type, const Body& body) {
    if (type == RowCodec::float32) return body(Float32{});
    if (type == RowCodec::float16) return body(Float16{});
    return body(BFloat16{});
}

/// The first `count` bytes at any address, and zeros.
template <int kBytes>
PESTLE_INLINE Piece<kBytes> load_piece(const std::byte* source, Index count) {
    return count >= kBytes && is_aligned(source, kBytes) ? load_aligned<kBytes>(source)
                                                         : load_some<kBytes>(source, count);
}

/// The vector from `column` on in a row of `width` floats, with zeros past its end.
PESTLE_INLINE F32 load_columns(const std::byte* row, RowCodec type, Index column, Index width) {
    return with_element(type, [&]<class Element>(Element /*type*/) PESTLE_INLINE_LAMBDA {
        const auto piece = load_piece<kLanes * Element::kSize>(row + column * Element::kSize,
                                                               (width - column) * Element::kSize);
        return load_decoded<Element>(piece.bytes(), Whole{});
    });
}

PESTLE_INLINE void store_columns(std::byte* row, RowCodec type, Index column, Index width,
                                 F32 values) {
    with_element(type, [&]<class Element>(Element /*type*/) PESTLE_INLINE_LAMBDA {
        store_piece(row + column * Element::kSize,
                    piece_of<kLanes * Element::kSize>(Element::encode(values)),
                    (width - column) * Element::kSize);
    });
}

/// Zeros if there are no such rows.
PESTLE_INLINE F32 load_columns(const FloatRows& rows, Index row, Index column, Index width) {
    return rows.first != nullptr
               ? load_columns(rows.first + row * rows.stride, rows.type, column, width)
               : splat(0.0F);
}
PESTLE_INLINE void store_columns(const FloatRows& rows, Index row, Index column, Index width,
                                 F32 values) {
    store_columns(rows.first + row * rows.stride, rows.type, column, width, values);
}

/// The same for a row of float32.
PESTLE_INLINE F32 load_columns(const float* row, Index column, Index width) {
    return load_columns(reinterpret_cast<const std::byte*>(row), RowCodec::float32, column, width);
}
PESTLE_INLINE void store_columns(float* row, Index column, Index width, F32 values) {
    store_columns(reinterpret_cast<std::byte*>(row), RowCodec::float32, column, width, values);
}

/// Shares the vectors of a matrix among the threads of a layer.
template <class Body>
PESTLE_INLINE void share_vectors(Index rows, Index columns, const Body& body) {
    share_matrix(rows, ceil_div(columns, kLanes),
                 [&](Index row, Index vector) PESTLE_INLINE_LAMBDA { body(row, vector * kLanes); });
}

PESTLE_INLINE float load_float(const std::byte* row, RowCodec type, Index column) {
    return with_element(type, [&]<class Element>(Element /*type*/) PESTLE_INLINE_LAMBDA {
        return Element::decode(
                   {{load_aligned<Element::kSize>(row + column * Element::kSize).words[0]}})
            .lane[0];
    });
}

/// Calls `body(column)` for this thread's vectors of a row that its warp shares.
template <class Body>
PESTLE_INLINE void along_row(Index width, const Body& body) {
    for (Index column = Index{kLanes} * lane(); column < width;
         column += Index{kLanes} * kWarpThreads)
        body(column);
}

/// The sum over such a row of `summand(column)`.
template <class Summand>
PESTLE_INLINE float sum_along_row(Index width, const Summand& summand) {
    F32 sums = splat(0.0F);
    along_row(width, [&](Index column) PESTLE_INLINE_LAMBDA {
        sums = sums + as_float(fill_rest(as_bits(summand(column)), width - column, splat(0)));
    });
    return sum_of_warp(first_lane(sum_of_lanes(sums)));
}

}  // namespace pestle::cuda
