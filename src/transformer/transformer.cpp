// A stack of blocks.
//
// Only attention looks across tokens. From one attention to the next, a worker takes a slab of rows
// through all four products while they are in its cache. With too few rows for that, the workers
// share each product's columns instead.
//
// No norm has a pass of its own: it runs on a few rows just before the next product quantizes them.
#include "pestle/transformer.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "gemm/driver.hpp"
#include "jagged/segments.hpp"
#include "quantize/copy.hpp"
#include "transformer/attention.hpp"
#include "transformer/operands.hpp"

namespace pestle {
namespace {

/// A matrix of floats in scratch memory. An odd number of cache lines in a row spreads a column
/// over the sets of a cache.
class Floats : public Matrix {
public:
    Floats(Index height, Index width)
        : Matrix(nullptr, DType::float32, height, width, round_up(width, 16) | 16),
          memory_(4 * height * row_stride) {
        data = memory_.as();
    }

    [[nodiscard]] Matrix slab(Index first, Index count) const {
        return block(first, 0, count, cols);
    }

private:
    Scratch memory_;
};

/// A norm with float32 parameters.
class ReadyNorm : public InputNorm {
public:
    ReadyNorm(const KernelTable& table, const Norm& norm, const Matrix& kept_rows = {})
        : InputNorm{{}, kept_rows}, memory_(4 * (norm.weight.cols + norm.bias.cols)) {
        const auto read = [&](const ConstMatrix& row, Index offset) {
            return row.empty()
                       ? nullptr
                       : static_cast<const float*>(Stage(memory_.as(offset))
                                                       .read(table.quantize, row, DType::float32)
                                                       .data);
        };
        terms = {read(norm.weight, 0), read(norm.bias, 4 * norm.weight.cols), norm.epsilon,
                 norm.kind == NormKind::layer};
    }

private:
    Scratch memory_;
};

Gemm product_of(const KernelTable& table, const ConstMatrix& x, const InputNorm* norm,
                const Projection& projection, const Matrix& y, LinearOptions options = {}) {
    options.bias = projection.bias;
    return {.table = table,
            .x = x,
            .weights = Layout::of(projection.weights),
            .y = y,
            .options = options,
            .norm = norm};
}

void run_feed_forward(const KernelTable& table, const FeedForward& part, const ConstMatrix& x,
                      const InputNorm* norm, const ConstMatrix& residual, const Matrix& y,
                      Executor* executor) {
    const Index width = part.up.weights.outputs();
    const Floats hidden(x.rows, part.gate ? 2 * width : width);
    const Matrix activated = hidden.block(0, 0, x.rows, width);
    const Gemm first = product_of(table, x, norm, part.gate ? *part.gate : part.up, activated,
                                  {.activation = part.activation});
    if (part.gate) {
        multiply(std::array{first, product_of(table, x, norm, part.up,
                                              hidden.block(0, width, x.rows, width))},
                 executor);
        for (Index row = 0; row < x.rows; ++row)
            table.jagged.float32.multiply(hidden.at(row, 0), hidden.at(row, width),
                                          hidden.at(row, 0), width);
    } else {
        multiply(first, executor);
    }
    multiply(product_of(table, activated, nullptr, part.down, y, {.residual = residual}), executor);
}

/// Calls `body(first, count, executor)` for slabs that together hold `rows` rows.
template <class Body>
void for_each_slab(Index rows, double serial_ns, Executor* executor, const Body& body) {
    constexpr Index kMostRows = 192;
    constexpr Index kFewestOwnRows = 48;
    const Team team(executor, serial_ns);
    if (rows < kFewestOwnRows * team.size() && team.size() > 1) return body(0, rows, executor);
    const Index slabs = round_up(ceil_div(rows, kMostRows), team.size());
    team.for_each_allocating(slabs, [&](Index slab) {
        const Index first = rows * slab / slabs;
        body(first, rows * (slab + 1) / slabs - first, &serial_executor());
    });
}

double estimate_ns(const KernelTable& table, const FeedForward& part, Index rows) {
    return estimate_ns(table, Layout::of(part.up.weights), rows) * (part.gate ? 3 : 2);
}

class Stack {
public:
    /// `sources` has the row of `x` and `y` for each token.
    Stack(std::span<const Block> blocks, const std::vector<Index>& sources, const ConstMatrix& x,
          const Matrix& y, Index widest)
        : blocks_(blocks),
          sources_(sources),
          x_(x),
          y_(y),
          stream_(std::ssize(sources), x.cols),
          normalized_(stream_.rows, x.cols),
          projected_(stream_.rows, 3 * widest),
          attended_(stream_.rows, widest) {}

    void run(const SelfAttention& attention, Executor* executor) const {
        for (std::size_t next = 0; next <= blocks_.size(); ++next) {
            const Block* before = next > 0 ? &blocks_[next - 1] : nullptr;
            const Block* after = next < blocks_.size() ? &blocks_[next] : nullptr;
            const double ns = estimate_ns(
                table_, (before != nullptr ? before : after)->feed_forward, stream_.rows);
            for_each_slab(
                stream_.rows, ns, executor, [&](Index first, Index count, Executor* threads) {
                    if (before != nullptr) {
                        finish_block(*before, next > 1 ? &blocks_[next - 2] : nullptr, first, count,
                                     threads);
                    } else {
                        for (Index i = first; i < first + count; ++i)
                            copy_block(table_.quantize, x_.block(source(i), 0, 1, x_.cols),
                                       stream_.slab(i, 1));
                    }
                    if (after != nullptr) return start_block(*after, before, first, count, threads);
                    settle(*before, first, count);
                    for (Index i = first; i < first + count; ++i)
                        copy_block(table_.quantize, stream_.slab(i, 1),
                                   y_.block(source(i), 0, 1, y_.cols));
                });
            if (after == nullptr) return;
            const Attention& own = after->attention;
            const Index inner = inner_width(own);
            const Index depth = inner / own.heads;
            attention.run(table_, projected_, own.heads,
                          own.scale.value_or(1 / std::sqrt(static_cast<float>(depth))),
                          attended_.block(0, 0, stream_.rows, inner), executor);
        }
    }

private:
    [[nodiscard]] Index source(Index token) const {
        return sources_[static_cast<std::size_t>(token)];
    }

    /// Whether a block's first product applies the last norm of the block before it.
    static bool takes_over_norm(const Block& block, const Block* before) {
        return before != nullptr && !before->norm_first && !block.norm_first;
    }

    /// Applies a block's last norm, if it has one, to the stream itself.
    void settle(const Block& block, Index first, Index count) const {
        if (block.norm_first) return;
        const ReadyNorm norm(table_, block.feed_forward_norm);
        for (Index i = first; i < first + count; ++i) {
            auto* row = reinterpret_cast<float*>(stream_.at(i, 0));
            table_.gemm.normalize(norm.terms, row, stream_.cols, row);
        }
    }

    /// Everything before the attention.
    void start_block(const Block& block, const Block* before, Index first, Index count,
                     Executor* executor) const {
        std::optional<ReadyNorm> norm;
        if (takes_over_norm(block, before)) {
            norm.emplace(table_, before->feed_forward_norm, normalized_.slab(first, count));
        } else if (before != nullptr) {
            settle(*before, first, count);
        }
        if (block.norm_first) norm.emplace(table_, block.attention_norm);
        const auto product = [&](const Projection& projection, Index place) {
            const Index width = projection.weights.outputs();
            return product_of(table_, stream_.slab(first, count), norm ? &*norm : nullptr,
                              projection, projected_.block(first, place * width, count, width));
        };
        const Attention& attention = block.attention;
        if (attention.key && attention.value) {
            multiply(std::array{product(attention.query, 0), product(*attention.key, 1),
                                product(*attention.value, 2)},
                     executor);
        } else {
            multiply(product(attention.query, 0), executor);
        }
    }

    /// Everything after the attention, but for the last norm.
    void finish_block(const Block& block, const Block* before, Index first, Index count,
                      Executor* executor) const {
        const Matrix stream = stream_.slab(first, count);
        const Matrix normalized = normalized_.slab(first, count);
        const Matrix attended = attended_.block(first, 0, count, inner_width(block.attention));
        multiply(product_of(table_, attended, nullptr, block.attention.output, stream,
                            {.residual = takes_over_norm(block, before) ? normalized : stream}),
                 executor);
        const ReadyNorm norm(table_,
                             block.norm_first ? block.feed_forward_norm : block.attention_norm,
                             block.norm_first ? Matrix() : normalized);
        run_feed_forward(table_, block.feed_forward, stream, &norm,
                         block.norm_first ? stream : normalized, stream, executor);
    }

    const KernelTable& table_ = kernels();
    std::span<const Block> blocks_;
    const std::vector<Index>& sources_;
    ConstMatrix x_;
    Matrix y_;
    Floats stream_;      ///< The sum that each part adds to.
    Floats normalized_;  ///< The same after a norm, where that is what the next part adds to.
    Floats projected_;
    Floats attended_;
};

void check_ends(const Check& check, const ConstMatrix& x, const Matrix& y) {
    check.input("x", x);
    check.output("y", y);
    check.floats("x", x.dtype);
    check.floats("y", y.dtype);
}

}  // namespace

void transformer(const Block* blocks, Index count, const ConstMatrix& x, const Matrix& y,
                 const TransformerOptions& options) {
    constexpr Check check("transformer");
    check_ends(check, x, y);
    check.shape("y", y, x.rows, x.cols);
    if (!is_same_view(x, y)) check.disjoint("x", x, y);
    check.that(count >= 1 && blocks != nullptr, "there are ", count,
               " blocks, or null; expected at least one");
    Index widest = 0;
    for (Index number = 0; number < count; ++number) {
        check_block(check, blocks[number], number, x.cols);
        widest = greater(widest, inner_width(blocks[number].attention));
    }
    const ConstMatrix& mask = options.mask;
    if (!mask.empty()) {
        check.input("the mask", mask);
        check.type("the mask", mask.dtype, mask.dtype == DType::uint8, "uint8");
        check.shape("the mask", mask, 1, x.rows);
    }
    const std::array<Index, 2> all{0, x.rows};
    const Segments sequences(check, options.offsets.size != 0 ? options.offsets : ConstIndices(all),
                             x.rows);

    const KernelTable& table = kernels();
    std::vector<Index> sources;
    std::vector<Index> offsets{0};
    sources.reserve(static_cast<std::size_t>(x.rows));
    for (Index sequence = 0; sequence < sequences.count(); ++sequence) {
        for (Index row = sequences.start(sequence); row < sequences.start(sequence + 1); ++row) {
            constexpr float kZero = 0;
            if (mask.empty() || *mask.at(0, row) != std::byte{0}) {
                sources.push_back(row);
            } else if (has_dense_rows(y, y.dtype)) {
                std::memset(y.at(row, 0), 0, static_cast<std::size_t>(y.cols * size_of(y.dtype)));
            } else {
                copy_block(table.quantize, {&kZero, DType::float32, 1, y.cols, 0, 0},
                           y.block(row, 0, 1, y.cols));
            }
        }
        offsets.push_back(std::ssize(sources));
    }
    if (sources.empty()) return;
    Stack({blocks, blocks + count}, sources, x, y, widest)
        .run({offsets, options.causal}, options.executor);
}

void feed_forward(const FeedForward& part, const ConstMatrix& x, const Matrix& y,
                  Executor* executor) {
    constexpr Check check("feed_forward");
    check_ends(check, x, y);
    check.shape("y", y, x.rows, check_feed_forward(check, part, x.cols));
    check.disjoint("x", x, y);
    if (y.empty()) return;
    const KernelTable& table = kernels();
    for_each_slab(x.rows, estimate_ns(table, part, x.rows), executor,
                  [&](Index first, Index count, Executor* threads) {
                      run_feed_forward(table, part, x.block(first, 0, count, x.cols), nullptr, {},
                                       y.block(first, 0, count, y.cols), threads);
                  });
}

}  // namespace pestle
