// Pooled and plain lookups. Compiled once for each instruction set.
#include <utility>

#include "embedding/row_codecs.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

/// The most vectors of columns that one pass over a bag keeps in registers.
constexpr int kMostVectors = kRegisters >= 16 ? 8 : 4;

/// Codes are positive and biases mostly negative, so their separate sums grow and then cancel.
/// Joining them after this many rows keeps the rounding error near that of a plain sum.
constexpr Index kRowsBetweenBiases = 64;

/// Asks for some of the cache lines of a row that will be needed later.
class Prefetcher {
public:
    /// Takes the share of each row's lines from `from` to `to` out of `parts`.
    PESTLE_INLINE Prefetcher(const Lookup& lookup, Index from, Index to, Index parts)
        : table_(reinterpret_cast<std::uintptr_t>(lookup.table)),
          stride_(static_cast<std::uintptr_t>(lookup.stride)),
          ids_(lookup.ids),
          ahead_(lookup.ahead),
          last_id_(lookup.last - lookup.first),
          begin_(lookup.lines * from / parts * kCacheLine),
          end_((lookup.lines * to / parts - 1) * kCacheLine),
          last_byte_(lesser(end_, lookup.plan.bytes - 1)) {}

    PESTLE_INLINE void operator()(Index position) const {
        if (end_ < begin_) return;
        const auto id = element<std::uint64_t>(ids_, lesser(position + ahead_, last_id_));
        const std::uintptr_t row = table_ + static_cast<std::uintptr_t>(id) * stride_;
        for (Index at = begin_; at < end_; at += kCacheLine) prefetch(row, at);
        prefetch(row, last_byte_);
    }

private:
    std::uintptr_t table_;
    std::uintptr_t stride_;
    const void* ids_;
    Index ahead_;
    Index last_id_;
    Index begin_;
    Index end_;
    Index last_byte_;
};

/// Adds weighted rows in the order of their ids.
template <class Codec, int kVectors>
class Sum {
public:
    static constexpr Index kRun = kIsScaled<Codec> ? kRowsBetweenBiases : INT64_MAX / 2;
    static constexpr bool kCountsPruned = true;

    PESTLE_INLINE explicit Sum(const Codec& codec) : codec_(codec), biases_(splat(0.0F)) {
        unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { sums_[v] = splat(0.0F); });
    }

    /// `each(take)` calls `take(vector, codes, count)` for each vector of the row.
    template <class Each>
    PESTLE_INLINE void add(const std::byte* scaling, const void* weights, Index position,
                           const Each& each) {
        F32 factor = splat(1.0F);
        if constexpr (kIsScaled<Codec>) {
            auto [scale, bias] = Codec::Scaler::load(scaling);
            if (weights != nullptr) {
                const F32 weight = splat(element<float>(weights, position));
                scale = scale * weight;
                bias = bias * weight;
            }
            factor = scale;
            biases_ = biases_ + bias;
        } else if (weights != nullptr) {
            factor = splat(element<float>(weights, position));
        }
        each([&](int v, const std::byte* codes, auto count) PESTLE_INLINE_LAMBDA {
            sums_[v] = multiply_add(factor, codec_.load(codes, count), sums_[v]);
        });
    }

    PESTLE_INLINE void end_run() {
        if constexpr (kIsScaled<Codec>) {
            const F32 bias = codec_.times_unit(Codec::Scaler::all_biases(biases_));
            unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { sums_[v] = sums_[v] + bias; });
            biases_ = splat(0.0F);
        }
    }

    PESTLE_INLINE void finish(Pooling pooling, Index rows) {
        if (pooling != Pooling::mean) return;
        const F32 share = splat(1.0F / static_cast<float>(greater(rows, 1)));
        unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { sums_[v] = sums_[v] * share; });
    }

    PESTLE_INLINE F32 operator[](int v) const { return sums_[v]; }

private:
    const Codec& codec_;
    F32 biases_;
    F32 sums_[kVectors];
};

/// Keeps each column's greatest value, or its first NaN.
template <class Codec, int kVectors>
class Max {
public:
    static constexpr Index kRun = INT64_MAX / 2;
    static constexpr bool kCountsPruned = false;

    PESTLE_INLINE explicit Max(const Codec& codec) : codec_(codec) {
        fill(as_float(splat(kSignBit | kInfinityBits)));
    }

    template <class Each>
    PESTLE_INLINE void add(const std::byte* scaling, const void* /*weights*/, Index /*position*/,
                           const Each& each) {
        const RowReader<Codec> read(codec_, scaling);
        each([&](int v, const std::byte* codes, auto count) PESTLE_INLINE_LAMBDA {
            const F32 next = max(peaks_[v], read(codes, count));
            peaks_[v] = as_float(select(is_nan(peaks_[v]), as_bits(peaks_[v]), as_bits(next)));
        });
    }

    PESTLE_INLINE void end_run() {}

    PESTLE_INLINE void finish(Pooling /*pooling*/, Index rows) {
        if (rows == 0) fill(splat(0.0F));
    }

    PESTLE_INLINE F32 operator[](int v) const { return peaks_[v]; }

private:
    PESTLE_INLINE void fill(F32 value) {
        unroll<kVectors>([&](int v) PESTLE_INLINE_LAMBDA { peaks_[v] = value; });
    }

    const Codec& codec_;
    F32 peaks_[kVectors];
};

/// One pass over some bags, for some of the columns.
struct Pass {
    const Lookup& lookup;
    Pooling pooling;
    const Index* offsets;
    RowsOfFloats<std::byte> out;
    Prefetcher prefetcher;
    Index column;
    /// Where the last vector starts. In a row of odd width it overlaps the one before, so that no
    /// load needs a mask.
    Index last_column;
};

/// The one loop behind every pooled lookup. `Count` is Whole, or Index for a row narrower than a
/// vector.
template <class Codec, template <class, int> class Pool, int kVectors, class Count>
bool pool_columns(const Pass& pass) {
    constexpr Index kStep = kLanes * Codec::kBits / 8;
    // Copies, which no store to the output can change.
    const Lookup lookup = pass.lookup;
    const Prefetcher prefetcher = pass.prefetcher;
    const Codec codec(lookup.plan);
    const Index start = lookup.plan.codes + pass.column * Codec::kBits / 8;
    const Index last_vector = (pass.last_column - pass.column) * Codec::kBits / 8;
    const Index scaling = lookup.plan.scaling - start;
    const Index last_count = lesser(kLanes, lookup.plan.width - pass.last_column);
    Count count{};
    if constexpr (std::is_same_v<Count, Index>) count = last_count;

    Index i = pass.offsets[0] - lookup.first;
    for (Index bag = 0; bag < pass.out.count; ++bag) {
        const Index end = pass.offsets[bag + 1] - lookup.first;
        Index counted = end - i;
        Pool<Codec, kVectors> pool(codec);
        do {
            for (const Index stop = lesser(end, i + pool.kRun); i < stop; ++i) {
                prefetcher(i);
                const auto id = element<Index>(lookup.ids, i);
                if (!is_below(id, lookup.rows)) [[unlikely]] {
                    if (id >= 0 || id < lookup.lowest_id) return false;
                    if (id == kPaddingId || !pool.kCountsPruned) --counted;
                    continue;
                }
                const std::byte* codes = lookup.table + start + id * lookup.stride;
                pool.add(codes + scaling, lookup.weights, i,
                         [&](const auto& take) PESTLE_INLINE_LAMBDA {
                             unroll<kVectors - 1>([&](int v) PESTLE_INLINE_LAMBDA {
                                 take(v, codes + v * kStep, Whole{});
                             });
                             take(kVectors - 1, codes + last_vector, count);
                         });
            }
            pool.end_run();
        } while (i < end);
        pool.finish(pass.pooling, counted);

        std::byte* out = pass.out.first + bag * pass.out.stride;
        const Index column = pass.column;
        const Index last_column = pass.last_column;
        unroll<kVectors - 1>([&](int v) PESTLE_INLINE_LAMBDA {
            store_floats(out, column + Index{v} * kLanes, codec.settle(pool[v]), Whole{});
        });
        const F32 last = codec.settle(pool[kVectors - 1]);
        if (last_count == kLanes) {
            store_floats(out, last_column, last, Whole{});
        } else {
            store_floats(out, last_column, last, last_count);
        }
    }
    return true;
}

using PassKernel = bool (*)(const Pass& pass);

template <class Codec, int... kLess>
PassKernel sum_kernel(Index vectors, std::integer_sequence<int, kLess...> /*sizes*/) {
    static constexpr PassKernel kKernels[] = {pool_columns<Codec, Sum, kLess + 1, Whole>...};
    return kKernels[vectors - 1];
}

/// Picks a kernel for the next `vectors`, and lowers them to what it takes.
template <class Codec>
PassKernel choose_kernel(Pooling pooling, bool is_narrow, Index& vectors) {
    if (pooling != Pooling::max) {
        if (is_narrow) return pool_columns<Codec, Sum, 1, Index>;
        vectors = ceil_div(vectors, ceil_div(vectors, kMostVectors));
        return sum_kernel<Codec>(vectors, std::make_integer_sequence<int, kMostVectors>{});
    }
    if (is_narrow) return pool_columns<Codec, Max, 1, Index>;
    vectors = vectors >= 4 ? 4 : 1;
    return vectors == 4 ? pool_columns<Codec, Max, 4, Whole> : pool_columns<Codec, Max, 1, Whole>;
}

template <class Codec>
bool pool(const Lookup& lookup, Pooling pooling, const Index* offsets,
          const RowsOfFloats<std::byte>& out) {
    const Index vectors = ceil_div(lookup.plan.width, kLanes);
    const Index last_column = round_up(lookup.plan.width, ceil_div(8, Codec::kBits)) - kLanes;
    Index first_pass = vectors;
    choose_kernel<Codec>(pooling, last_column < 0, first_pass);

    // The passes of a wide row take turns on a few ids, whose rows are then still in the cache.
    constexpr Index kIdsInTurn = 32;
    for (Index bag = 0, end = 0; bag < out.count; bag = end) {
        end = first_pass == vectors ? out.count : bag + 1;
        while (end < out.count && offsets[end] - offsets[bag] < kIdsInTurn) ++end;
        for (Index done = 0, taken = 0; done < vectors; done += taken) {
            taken = vectors - done;
            const PassKernel kernel = choose_kernel<Codec>(pooling, last_column < 0, taken);
            const auto start_of = [&](Index vector) PESTLE_INLINE_LAMBDA {
                return greater(lesser(vector * kLanes, last_column), 0);
            };
            const Pass pass{lookup,
                            pooling,
                            offsets + bag,
                            {out.first + bag * out.stride, out.stride, end - bag},
                            Prefetcher(lookup, done, done + taken, vectors),
                            start_of(done),
                            start_of(done + taken - 1)};
            if (!kernel(pass)) return false;
        }
    }
    return true;
}

template <class Codec>
bool read(const Lookup& given, Index position, const RowsOfFloats<std::byte>& out) {
    const Lookup lookup = given;
    const Prefetcher prefetcher(lookup, 0, 1, 1);
    const Codec codec(lookup.plan);
    std::byte* target = out.first;
    const Index stride = out.stride;
    for (Index i = position - lookup.first, end = i + out.count; i < end; ++i, target += stride) {
        prefetcher(i);
        const Index id = lookup.ids != nullptr ? element<Index>(lookup.ids, i) : i;
        if (!is_below(id, lookup.rows)) [[unlikely]] {
            if (id >= 0 || id < lookup.lowest_id) return false;
            std::memset(target, 0, static_cast<std::size_t>(4 * lookup.plan.width));
            continue;
        }
        const std::byte* row = lookup.table + id * lookup.stride;
        const RowReader<Codec> reader(codec, row + lookup.plan.scaling);
        const std::byte* codes = row + lookup.plan.codes;
        for_each_vector(0, lookup.plan.width, [&](Index column, auto count) PESTLE_INLINE_LAMBDA {
            store_floats(target, column, codec.settle(reader(codes, count)), count);
            codes += kLanes * Codec::kBits / 8;
        });
    }
    return true;
}

template <class Codec>
void install(EmbeddingKernels& kernels, RowCodec codec) {
    kernels.pool[static_cast<int>(codec)] = pool<Codec>;
    kernels.read[static_cast<int>(codec)] = read<Codec>;
}

}  // namespace

void install_lookup_kernels(KernelTable& table) {
    install<PlainRows<Float32>>(table.embedding, RowCodec::float32);
    install<PlainRows<Float16>>(table.embedding, RowCodec::float16);
    install<PlainRows<BFloat16>>(table.embedding, RowCodec::bfloat16);
    install<Float8Rows>(table.embedding, RowCodec::float8);
    install<PlainRows<Byte, SingleScaling>>(table.embedding, RowCodec::int8);
    install<PlainRows<Byte, HalfScaling>>(table.embedding, RowCodec::int8_half);
    install<FieldRows<4>>(table.embedding, RowCodec::int4);
    install<FieldRows<2>>(table.embedding, RowCodec::int2);
}

}  // namespace pestle::PESTLE_ISA
