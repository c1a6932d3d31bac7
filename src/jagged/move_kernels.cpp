// Moving segments of bytes. Compiled once for each instruction set.
#include "runtime/kernel_table.hpp"
#include "simd/simd.hpp"

namespace pestle::PESTLE_ISA {
namespace {

/// Writes a range of memory from start to end, piece by piece.
///
/// Segments are mostly short and of random length, so an exact copy would spend its time on
/// mispredicted branches. A piece is written in whole chunks instead, and the next one overwrites
/// the excess.
class Stream {
public:
    PESTLE_INLINE Stream(std::byte* begin, std::byte* end) : at_(begin), end_(end) {}

    PESTLE_INLINE void copy(const std::byte* source, const std::byte* source_end, Index bytes) {
        if (bytes < kLong && lesser(end_ - at_, source_end - source) >= bytes + kChunk) [[likely]] {
            write(bytes,
                  [&](Index offset) PESTLE_INLINE_LAMBDA { return load_i32(source + offset); });
        } else if (bytes > 0) {
            std::memcpy(at_, source, static_cast<std::size_t>(bytes));
        }
        at_ += bytes;
    }

    /// `pattern` repeats an element.
    PESTLE_INLINE void fill(I32 pattern, Index bytes) {
        if (end_ - at_ >= bytes + kChunk) [[likely]] {
            if (bytes > 0) write(bytes, [&](Index) PESTLE_INLINE_LAMBDA { return pattern; });
        } else {
            for (Index i = 0; i < bytes; i += kVectorBytes)
                store_first(at_ + i, pattern, lesser(kVectorBytes, bytes - i));
        }
        at_ += bytes;
    }

private:
    static constexpr Index kChunk = 128;
    static constexpr Index kLong = 2048;

    template <class Load>
    PESTLE_INLINE void write(Index bytes, const Load& load) const {
        Index done = 0;
        do {
            unroll<kChunk / kVectorBytes>([&](Index v) PESTLE_INLINE_LAMBDA {
                store(at_ + done + v * kVectorBytes, load(done + v * kVectorBytes));
            });
            done += kChunk;
        } while (done < bytes);
    }

    std::byte* at_;
    std::byte* end_;
};

PESTLE_INLINE I32 repeated(std::uint64_t word) {
    std::uint64_t words[kLanes / 2];
    for (auto& each : words) each = word;
    return load_i32(words);
}

/// Calls `body(out, segment, bytes)` for each segment, where `out` writes a jagged target.
template <class Body>
PESTLE_INLINE void write_jagged(const SegmentRun run, const Move& move, const Body& body) {
    Stream out(move.target + run.offsets[run.begin] * move.row_bytes,
               move.target + run.offsets[run.end] * move.row_bytes);
    for (Index segment = run.begin; segment < run.end; ++segment) {
        body(out, segment, (run.offsets[segment + 1] - run.offsets[segment]) * move.row_bytes);
    }
}

// Each kernel copies its arguments, which its stores could otherwise alias.

void to_padded(const SegmentRun& given_run, const Move& given) {
    const SegmentRun run = given_run;
    const Move move = given;
    const Index slot = move.padded_rows * move.row_bytes;
    const I32 padding = repeated(move.filler);
    Stream out(move.target + run.begin * slot, move.target + run.end * slot);
    for (Index segment = run.begin; segment < run.end; ++segment) {
        const Index first = run.offsets[segment] * move.row_bytes;
        const Index kept = lesser(run.offsets[segment + 1] * move.row_bytes - first, slot);
        out.copy(move.source + first, move.source_end, kept);
        out.fill(padding, slot - kept);
    }
}

void from_padded(const SegmentRun& run, const Move& given) {
    const Move move = given;
    const Index slot = move.padded_rows * move.row_bytes;
    write_jagged(run, move, [&](Stream& out, Index segment, Index bytes) PESTLE_INLINE_LAMBDA {
        out.copy(move.source + segment * slot, move.source_end, lesser(bytes, slot));
        if (bytes > slot) out.fill(splat(0), bytes - slot);
    });
}

void repeat(const SegmentRun& run, const Move& given) {
    const Move move = given;
    write_jagged(run, move, [&](Stream& out, Index segment, Index bytes) PESTLE_INLINE_LAMBDA {
        const std::byte* row = move.source + segment * move.row_bytes;
        if (move.row_bytes == 4) return out.fill(broadcast<std::int32_t>(row), bytes);
        if (move.row_bytes == 8) return out.fill(repeated(element<std::uint64_t>(row)), bytes);
        for (; bytes > 0; bytes -= move.row_bytes) out.copy(row, move.source_end, move.row_bytes);
    });
}

void gather(const SegmentRun& run, const Move& given) {
    constexpr Index kAhead = 8;
    const Move move = given;
    const Index last = run.end - 1;
    write_jagged(run, move, [&](Stream& out, Index segment, Index bytes) PESTLE_INLINE_LAMBDA {
        const std::byte* later =
            move.source + move.starts[lesser(segment + kAhead, last)] * move.row_bytes;
        unroll<3>([&](int line) PESTLE_INLINE_LAMBDA { prefetch(later, line * kCacheLine); });
        out.copy(move.source + move.starts[segment] * move.row_bytes, move.source_end, bytes);
    });
}

void regroup(const ByteColumns* blocks, Index count, Index begin, Index end, std::byte* target,
             Index row_bytes) {
    Stream out(target + begin * row_bytes, target + end * row_bytes);
    for (Index row = begin; row < end; ++row) {
        for (const ByteColumns* block = blocks; block != blocks + count; ++block) {
            if (block->source == nullptr) {
                out.fill(splat(0), block->bytes);
            } else {
                out.copy(block->source + row * block->stride, block->source_end, block->bytes);
            }
        }
    }
}

}  // namespace

void install_move_kernels(KernelTable& table) {
    table.jagged.to_padded = to_padded;
    table.jagged.from_padded = from_padded;
    table.jagged.repeat = repeat;
    table.jagged.gather = gather;
    table.jagged.regroup = regroup;
}

}  // namespace pestle::PESTLE_ISA
