#include "fft/line.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "pestle/fft.hpp"
#include "runtime/memory.hpp"

namespace pestle::fft {
namespace {

/// The height of the matrix that wastes the fewest lanes, and is otherwise nearest to square.
Index choose_height(const Spec& spec) {
    const auto cost = [&](Index length, Index lines) {
        const auto size = static_cast<double>(length);
        return static_cast<double>(round_up(lines, spec.kernels->lanes)) * size *
               (4 + std::log2(size) + size * 1e-4);
    };
    Index best = 1;
    double least = INFINITY;
    for (Index height = 1; height * height <= spec.length; ++height) {
        const Index width = spec.length / height;
        if (const double own = cost(height, width) + cost(width, height);
            height * width == spec.length && own < least) {
            best = height;
            least = own;
        }
    }
    return best;
}

/// Takes the line as a matrix, and transforms its columns and then its rows, each with neighbours
/// in the lanes. The data passes through memory only twice.
class MatrixPlan final : public LinePlan {
public:
    explicit MatrixPlan(const Spec& spec)
        : spec_(spec),
          lanes_(spec.kernels->lanes),
          height_(choose_height(spec)),
          width_(spec.length / height_),
          columns_(plan_for<LanePlan>(spec.with_length(height_))),
          rows_(plan_for<LanePlan>(spec.with_length(width_))),
          fine_(spec, 2 * round_up(height_, lanes_) *
                          (is_factored() ? lanes_ : round_up(width_, lanes_))),
          coarse_(spec,
                  is_factored() ? 2 * round_up(height_, lanes_) * ceil_div(width_, lanes_) : 0),
          column_bytes_(2 * spec.vector_bytes() * (height_ | 1)),
          row_bytes_(2 * spec.vector_bytes() * (round_up(width_, lanes_) + 1)),
          column_groups_(groups_at_once(column_bytes_, is_large())),
          row_groups_(groups_at_once(row_bytes_, is_large())) {
        const Index elements = round_up(height_, lanes_);
        for (Index group = 0, index = 0; group * lanes_ < width_; ++group) {
            for (Index k = 0; k < elements; ++k, ++index) {
                if (is_factored()) coarse_.set(index, root_of(spec, k * group * lanes_));
                for (Index lane = 0; lane < lanes_ && (group == 0 || !is_factored()); ++lane) {
                    const std::complex<double> root = root_of(spec, k * (group * lanes_ + lane));
                    fine_.set_number(2 * index * lanes_ + lane, root.real());
                    fine_.set_number((2 * index + 1) * lanes_ + lane, root.imag());
                }
            }
        }
        column_tasks_ = ceil_div(width_, column_groups_ * lanes_);
        row_tasks_ = ceil_div(height_, row_groups_ * lanes_);
        middle_groups_ = ceil_div(height_, lanes_);
    }

    [[nodiscard]] Index bytes() const override {
        return fine_.bytes() + coarse_.bytes() + columns_->bytes() + rows_->bytes();
    }

    [[nodiscard]] Index work_bytes(int workers) const override {
        return round_up(middle_groups_ * row_bytes_ +
                            workers * worker_stride(workers, column_groups_ * column_bytes_),
                        kCacheLine);
    }

    void run(const std::byte* in, std::byte* out, double scale, std::byte* memory,
             const Team& team) const override {
        const Kernels& kernels = *spec_.kernels;
        const Index size = 2 * spec_.size;
        const Groups middle{memory, middle_groups_, row_bytes_};
        const auto groups_of = [&](Index lines) {
            return (lines + lanes_ - 1) >> std::countr_zero(static_cast<unsigned>(lanes_));
        };
        team.for_each(column_tasks_, [&](Index task, int worker) {
            const Index first = task * column_groups_ * lanes_;
            const Index count = lesser(column_groups_ * lanes_, width_ - first);
            const Groups groups{
                memory + middle.count * row_bytes_ +
                    worker * worker_stride(team.size(), column_groups_ * column_bytes_),
                groups_of(count), column_bytes_};
            const Passes passes = columns_->passes();
            kernels.load({const_cast<std::byte*>(in) + first * size, count, size, height_,
                          width_ * size, true},
                         2 * height_, groups);
            kernels.transform(passes, groups);
            kernels.twist(groups,
                          {passes.order, first, fine_.at(), is_factored() ? coarse_.at() : nullptr},
                          middle);
        });
        team.for_each(row_tasks_, [&](Index task, int /*worker*/) {
            const Index first = task * row_groups_ * lanes_;
            const Index count = lesser(row_groups_ * lanes_, height_ - first);
            const Groups groups{memory + task * row_groups_ * row_bytes_, groups_of(count),
                                row_bytes_};
            const Passes passes = rows_->passes();
            kernels.transform(passes, groups);
            kernels.store(groups, passes.order, scale,
                          {out + first * size, count, size, width_, height_ * size, true});
        });
    }

private:
    /// A table as large as the line would push it out of the first-level cache.
    [[nodiscard]] bool is_factored() const {
        return 2 * spec_.size * spec_.length > Index{8} << 10;
    }
    [[nodiscard]] bool is_large() const { return 2 * spec_.size * spec_.length > Index{64} << 10; }

    Spec spec_;
    Index lanes_;
    Index height_;
    Index width_;
    std::shared_ptr<const LanePlan> columns_;
    std::shared_ptr<const LanePlan> rows_;
    Table fine_;
    Table coarse_;
    // Odd numbers of elements spread the groups over the sets of a cache.
    Index column_bytes_;
    Index row_bytes_;
    Index column_groups_;
    Index row_groups_;
    Index column_tasks_;
    Index row_tasks_;
    Index middle_groups_;
};

/// Bluestein's method: with c[k] = w^(k^2 / 2), the transform is c * ((x * c) convolved with 1 /
/// c).
class ChirpPlan final : public LinePlan {
public:
    explicit ChirpPlan(const Spec& spec)
        : spec_(spec),
          padded_(64 * next_fast_length(ceil_div(2 * spec.length - 1, 64))),
          forward_(plan_for<MatrixPlan>({spec.kernels, spec.size, padded_, false})),
          inverse_(plan_for<MatrixPlan>({spec.kernels, spec.size, padded_, true})),
          chirp_(spec, 2 * spec.length),
          filter_(spec, 2 * padded_) {
        std::fill_n(filter_.at(), filter_.bytes(), std::byte{0});
        for (Index k = 0; k < spec.length; ++k) {
            const std::complex<double> root = root_of(spec.with_length(2 * spec.length), k * k);
            chirp_.set(k, root);
            filter_.set(k, std::conj(root));
            if (k > 0) filter_.set(padded_ - k, std::conj(root));
        }
        const Scratch memory(forward_->work_bytes(1));
        forward_->run(filter_.at(), filter_.at(), 1 / static_cast<double>(padded_), memory.as(),
                      Team());
    }

    [[nodiscard]] Index bytes() const override {
        return chirp_.bytes() + filter_.bytes() + 2 * forward_->bytes();
    }
    [[nodiscard]] Index work_bytes(int workers) const override {
        return filter_.bytes() + forward_->work_bytes(workers);
    }

    void run(const std::byte* in, std::byte* out, double scale, std::byte* memory,
             const Team& team) const override {
        const auto multiply = [&](const std::byte* a, const Table& b, double factor,
                                  std::byte* target) {
            constexpr Index kTaskBytes = Index{64} << 10;
            team.for_each(ceil_div(b.bytes(), kTaskBytes), [&](Index task, int /*worker*/) {
                const Index first = task * kTaskBytes;
                spec_.kernels->multiply(a + first, b.at() + first,
                                        lesser(kTaskBytes, b.bytes() - first) / (2 * spec_.size),
                                        factor, target + first);
            });
        };
        multiply(in, chirp_, 1, memory);
        std::fill(memory + chirp_.bytes(), memory + filter_.bytes(), std::byte{0});
        forward_->run(memory, memory, 1, memory + filter_.bytes(), team);
        multiply(memory, filter_, 1, memory);
        inverse_->run(memory, memory, 1, memory + filter_.bytes(), team);
        multiply(memory, chirp_, scale, out);
    }

private:
    Spec spec_;
    Index padded_;
    std::shared_ptr<const MatrixPlan> forward_;
    std::shared_ptr<const MatrixPlan> inverse_;
    Table chirp_;
    Table filter_;
};

}  // namespace

Index groups_at_once(Index bytes, bool is_strided) {
    constexpr Index kFirstLevelBytes = Index{12} << 10;
    constexpr Index kSecondLevelBytes = Index{300} << 10;
    constexpr Index kGroupsInRun = 4;
    return greater(greater(kFirstLevelBytes / bytes, 1),
                   is_strided ? lesser(kGroupsInRun, kSecondLevelBytes / bytes) : 1);
}

std::shared_ptr<const LinePlan> builtin_line_plan(const Spec& spec) {
    if (is_smooth(spec.length, kLargestRadix)) return plan_for<MatrixPlan>(spec);
    return plan_for<ChirpPlan>(spec);
}

}  // namespace pestle::fft
