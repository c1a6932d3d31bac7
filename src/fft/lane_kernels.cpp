// Moving lines into lanes and out again, and the steps on lanes that are not butterflies. Compiled
// once for each instruction set.
#include "fft/complex.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle::PESTLE_ISA {
namespace {

using fft::Groups;
using fft::Lines;

/// Hardware does not follow a stride from page to page.
constexpr Index kElementsAhead = 6;
/// Columns that span more than this are read a whole row at a time, with prefetches.
constexpr Index kNearBytes = Index{32} << 10;

template <class T>
struct Layout {
    static constexpr int kWidth = kLanesOf<T>;
    static constexpr Index kSize = sizeof(T);

    PESTLE_INLINE explicit Layout(const Lines& given)
        : lines(given), parts(given.is_complex ? 2 : 1) {}

    [[nodiscard]] PESTLE_INLINE Index numbers() const { return lines.length * parts; }
    /// Whether each line is dense, or else whether the same element of all lines is.
    [[nodiscard]] PESTLE_INLINE bool has_rows() const {
        return lines.stride == parts * kSize && lines.count > 1;
    }
    [[nodiscard]] PESTLE_INLINE bool has_columns() const {
        return lines.line_stride == parts * kSize && lines.count > 1;
    }

    /// Lanes past the last line repeat it.
    [[nodiscard]] PESTLE_INLINE std::byte* line(Index number) const {
        return lines.first + lesser(number, lines.count - 1) * lines.line_stride;
    }
    [[nodiscard]] PESTLE_INLINE Index offset(Index number) const {
        return lines.is_complex ? number / 2 * lines.stride + number % 2 * kSize
                                : number * lines.stride;
    }

    /// Calls `body(address, element, group, count)` for each vector's worth of dense columns.
    template <class Body>
    PESTLE_INLINE void for_columns(const Body& body) const {
        const auto group_of = [](Index first) PESTLE_INLINE_LAMBDA {
            return static_cast<Index>(static_cast<std::size_t>(first) / kWidth);
        };
        const Index span = lines.length * lines.stride;
        if (span <= kNearBytes && -span <= kNearBytes) {
            return for_each_vector<kWidth>(
                0, lines.count, [&](Index first, auto count) PESTLE_INLINE_LAMBDA {
                    std::byte* address = lines.first + first * lines.line_stride;
                    for (Index element = 0; element < lines.length; ++element)
                        body(address + element * lines.stride, element, group_of(first), count);
                });
        }
        for (Index element = 0; element < lines.length; ++element) {
            for_each_vector<kWidth>(
                0, lines.count, [&](Index first, auto count) PESTLE_INLINE_LAMBDA {
                    std::byte* address =
                        lines.first + element * lines.stride + first * lines.line_stride;
                    unroll<ceil_div(kElementBytes, kCacheLine)>([&](Index n) PESTLE_INLINE_LAMBDA {
                        prefetch(address, kElementsAhead * lines.stride + (n + 1) * kCacheLine - 1);
                    });
                    body(address, element, group_of(first), count);
                });
        }
    }

    const Lines lines;
    const Index parts;
};

template <class T, class Count>
PESTLE_INLINE I32 load_numbers(const std::byte* source, Count count) {
    if constexpr (std::is_same_v<Count, Whole>) {
        return load_i32(source);
    } else {
        return load_first(source, count * Index{sizeof(T)});
    }
}

template <class T, class Count>
PESTLE_INLINE void store_numbers(std::byte* target, I32 value, Count count) {
    if constexpr (std::is_same_v<Count, Whole>) {
        store(target, value);
    } else {
        store_first(target, value, count * Index{sizeof(T)});
    }
}

/// Calls `body(first)` for runs of a vector's length that cover `count`, which is at least that.
/// The last may overlap the one before.
template <int kWidth, class Body>
PESTLE_INLINE void cover(Index count, const Body& body) {
    for (Index first = 0; first < count; first += kWidth) body(lesser(first, count - kWidth));
}

template <class T>
void load(const Lines& given, Index numbers, const Groups& given_groups) {
    constexpr int kWidth = kLanesOf<T>;
    const Layout<T> from(given);
    const Groups groups = given_groups;
    const auto at = [&](Index group, Index number) PESTLE_INLINE_LAMBDA {
        return groups.first + group * groups.stride + number * kVectorBytes;
    };
    if (from.has_columns() && given.is_complex) {
        from.for_columns([&](const std::byte* source, Index element, Index group,
                             auto count) PESTLE_INLINE_LAMBDA {
            Complex<T>::load_plain(source, count).store(at(group, 2 * element));
        });
    } else if (from.has_columns()) {
        from.for_columns([&](const std::byte* source, Index element, Index group, auto count)
                             PESTLE_INLINE_LAMBDA {
                                 store(at(group, element), load_numbers<T>(source, count));
                             });
    } else if (from.has_rows() && from.numbers() >= kWidth) {
        for (Index group = 0; group < groups.count; ++group) {
            const std::byte* lines[kWidth];
            unroll<kWidth>([&](int lane) PESTLE_INLINE_LAMBDA {
                lines[lane] = from.line(group * kWidth + lane);
            });
            cover<kWidth>(from.numbers(), [&](Index first) PESTLE_INLINE_LAMBDA {
                I32 block[kWidth];
                unroll<kWidth>([&](int n) PESTLE_INLINE_LAMBDA {
                    block[n] = load_i32(lines[n] + first * from.kSize);
                });
                transpose(block);
                unroll<kWidth>([&](int n)
                                   PESTLE_INLINE_LAMBDA { store(at(group, first + n), block[n]); });
            });
        }
    } else {
        for (Index line = 0; line < from.lines.count; ++line) {
            const std::byte* source = from.line(line);
            for (Index number = 0; number < from.numbers(); ++number) {
                const T value = element<T>(source + from.offset(number));
                std::byte* target = at(line / kWidth, number);
                line % kWidth == 0 ? store(target, splat(value))
                                   : set_element(target, line % kWidth, value);
            }
        }
    }
    for (Index group = 0; group < groups.count && from.numbers() < numbers; ++group) {
        for (Index number = from.numbers(); number < numbers; ++number)
            store(at(group, number), splat(0));
    }
}

template <class T, bool kIsOrdered>
PESTLE_INLINE void store_lines(const Groups groups, const std::int32_t* order, T scale,
                               const Layout<T> to) {
    constexpr int kWidth = kLanesOf<T>;
    const Vector<T> factor = splat(scale);
    const auto pair_at = [&](Index group, Index pair) PESTLE_INLINE_LAMBDA {
        return groups.first + group * groups.stride +
               (kIsOrdered ? order[pair] : pair) * kElementBytes;
    };
    const auto at = [&](Index group, Index number) PESTLE_INLINE_LAMBDA {
        return pair_at(group, number >> 1) + (number & 1) * kVectorBytes;
    };
    if (to.has_columns() && to.lines.is_complex) {
        to.for_columns(
            [&](std::byte* target, Index element, Index group, auto count) PESTLE_INLINE_LAMBDA {
                (Complex<T>::load(pair_at(group, element)) * factor).store_plain(target, count);
            });
    } else if (to.has_columns()) {
        to.for_columns([&](std::byte* target, Index element, Index group,
                           auto count) PESTLE_INLINE_LAMBDA {
            store_numbers<T>(target, as_bits(load_vector<T>(at(group, element)) * factor), count);
        });
    } else {
        const Index paired = to.has_rows() && to.numbers() >= kWidth ? to.numbers() & -2 : 0;
        for (Index group = 0; group < groups.count && paired > 0; ++group) {
            std::byte* lines[kWidth];
            unroll<kWidth>([&](int lane) PESTLE_INLINE_LAMBDA {
                lines[lane] = to.line(group * kWidth + lane);
            });
            cover<kWidth>(paired, [&](Index first) PESTLE_INLINE_LAMBDA {
                I32 block[kWidth];
                unroll<kWidth>([&](int n) PESTLE_INLINE_LAMBDA {
                    block[n] = as_bits(load_vector<T>(pair_at(group, (first >> 1) + n / 2) +
                                                      n % 2 * kVectorBytes) *
                                       factor);
                });
                transpose(block);
                // The last line's own lane comes after those that only stand in for it.
                unroll<kWidth>([&](int n) PESTLE_INLINE_LAMBDA {
                    store(lines[kWidth - 1 - n] + first * to.kSize, block[kWidth - 1 - n]);
                });
            });
        }
        for (Index line = 0; line < to.lines.count && paired < to.numbers(); ++line) {
            for (Index number = paired; number < to.numbers(); ++number)
                set_element(to.line(line) + to.offset(number), 0,
                            scale * element<T>(at(line / kWidth, number), line % kWidth));
        }
    }
}

template <class T>
void store_groups(const Groups& groups, const std::int32_t* order, double scale,
                  const Lines& lines) {
    if (order != nullptr)
        return store_lines<T, true>(groups, order, static_cast<T>(scale), Layout<T>(lines));
    store_lines<T, false>(groups, order, static_cast<T>(scale), Layout<T>(lines));
}

template <class T, bool kHasCoarse>
PESTLE_INLINE void twist_groups(const Groups groups, const fft::Twist job, const Groups rows) {
    using C = Complex<T>;
    constexpr int kWidth = kLanesOf<T>;
    for (Index row = 0; row < rows.count; ++row) {
        // Lanes past the last element read the padding of the tables.
        const Index first = row * kWidth;
        for (Index group = 0; group < groups.count; ++group) {
            const Index column = job.first_column + group * kWidth;
            const Index table_row = static_cast<Index>(static_cast<std::size_t>(column) / kWidth) *
                                        rows.count * kWidth +
                                    first;
            const std::byte* source = groups.first + group * groups.stride;
            const std::byte* fine = static_cast<const std::byte*>(job.fine) +
                                    (kHasCoarse ? first : table_row) * kElementBytes;
            I32 real[kWidth];
            I32 imaginary[kWidth];
            unroll<kWidth>([&](int n) PESTLE_INLINE_LAMBDA {
                const C own = C::load(fine + n * kElementBytes);
                const C root = kHasCoarse ? own * C::repeat(job.coarse, table_row + n) : own;
                const C value = C::load(source + job.order[first + n] * kElementBytes) * root;
                real[n] = as_bits(value.re);
                imaginary[n] = as_bits(value.im);
            });
            // Each line has room for whole vectors of columns.
            std::byte* target = rows.first + row * rows.stride + column * kElementBytes;
            transpose(real);
            unroll<kWidth>(
                [&](Index n) PESTLE_INLINE_LAMBDA { store(target + n * kElementBytes, real[n]); });
            transpose(imaginary);
            unroll<kWidth>([&](Index n) PESTLE_INLINE_LAMBDA {
                store(target + n * kElementBytes + kVectorBytes, imaginary[n]);
            });
        }
    }
}

template <class T>
void twist(const Groups& groups, const fft::Twist& job, const Groups& rows) {
    job.coarse != nullptr ? twist_groups<T, true>(groups, job, rows)
                          : twist_groups<T, false>(groups, job, rows);
}

template <class T>
void untangle(const fft::Untangling& given, const std::byte* source, const std::int32_t* order,
              std::byte* target) {
    using C = Complex<T>;
    const auto [half, roots, to_spectrum] = given;
    const Vector<T> sign = splat(T(to_spectrum ? -1 : 1));
    for (Index k = 0; 2 * k <= half; ++k) {
        C low = C::load(source + (to_spectrum ? order[k] : k) * kElementBytes);
        C high = C::load(source +
                         (to_spectrum ? order[k == 0 ? 0 : half - k] : half - k) * kElementBytes);
        // The two ends of a real line's spectrum are real, whatever they are said to be.
        if (k == 0 && !to_spectrum) low.im = high.im = splat(T{0});
        untangle_pair(low, high, C::repeat(roots, k), sign);
        high.store(target + (half - k) * kElementBytes);
        low.store(target + k * kElementBytes);
    }
}

void add_zero_parts(std::byte* group, Index length) {
    for (Index k = length - 1; k >= 0; --k) {
        store(group + k * kElementBytes, load_i32(group + k * kVectorBytes));
        store(group + k * kElementBytes + kVectorBytes, splat(0));
    }
}

template <class T>
void mirror(std::byte* group, Index length) {
    store(group + kVectorBytes, splat(0));
    for (Index k = 1; 2 * k < length; ++k) {
        const auto [re, im] = Complex<T>::load(group + k * kElementBytes);
        Complex<T>{re, splat(T{0}) - im}.store(group + (length - k) * kElementBytes);
    }
}

void take_real_parts(const std::byte* source, const std::int32_t* order, Index length,
                     std::byte* target) {
    for (Index k = 0; k < length; ++k)
        store(target + k * kVectorBytes, load_i32(source + order[k] * kElementBytes));
}

template <class T>
void weigh(std::byte* group, const void* weights, Index count) {
    for (Index n = 0; n < count; ++n, group += kVectorBytes)
        store(group, load_vector<T>(group) * broadcast<T>(static_cast<const T*>(weights) + n));
}

template <class T>
void install(fft::Kernels& kernels) {
    kernels.lanes = kLanesOf<T>;
    kernels.load = load<T>;
    kernels.store = store_groups<T>;
    kernels.twist = twist<T>;
    kernels.untangle = untangle<T>;
    kernels.add_zero_parts = add_zero_parts;
    kernels.mirror = mirror<T>;
    kernels.take_real_parts = take_real_parts;
    kernels.weigh = weigh<T>;
}

}  // namespace

void install_lane_kernels(KernelTable& table) {
    install<float>(table.fft[0]);
    install<double>(table.fft[1]);
}

}  // namespace pestle::PESTLE_ISA
