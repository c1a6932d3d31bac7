// Lookups in many tables at once.
//
// A task is some consecutive bags of one feature, or some of its ids if they are not pooled. Each
// feature gets tasks in proportion to its work. A worker prepares each task before it runs the one
// before, so that the first rows of a table arrive while it is still busy with the last.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "embedding/table_ids.hpp"
#include "jagged/segments.hpp"
#include "quantize/copy.hpp"
#include "runtime/kernel_table.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace pestle {
namespace {

/// Tables below this size are taken to stay in the second-level cache.
constexpr Index kCachedBytes = Index{512} << 10;
/// How many cache lines a core is asked to have on their way from memory.
constexpr Index kLinesInFlight = 64;
constexpr Index kCachedAhead = 8;
constexpr Index kMostAhead = kLinesInFlight + kRowsInPass + kRowsTouched;
/// Wider rows may take several passes, the first of which needs some rows of the bag all at once.
constexpr Index kNarrowWidth = 64;
constexpr double kLongestTaskNs = 20'000;
constexpr double kShortestTaskNs = 2000;
constexpr Index kStagedFloats = 4096;

struct Feature {
    Lookup lookup;
    Index column;
    Index first_task;
    Index tasks;
    Index bag_cost;  ///< In ids.
    double ns;
    bool is_one_hot;  ///< Whether each bag is just one row, which then needs no pooling.
};

/// A range of the output's rows, and a lookup that has their ids.
struct Task {
    Index feature;
    Index begin;
    Index end;
    Lookup lookup;
};

class Lookups {
public:
    /// Without `pools`, `bags` only says which ids are whose.
    Lookups(const Check& check, Features tables, ConstIndices ids, const Segments& bags,
            const Matrix& out, const LookupOptions& options, bool pools)
        : check_(check),
          tables_(tables.tables),
          count_(tables.count),
          ids_(ids),
          bags_(bags),
          batch_(bags.count() / tables.count),
          out_(out),
          options_(options),
          pools_(pools),
          memory_(count_ * Index{sizeof(Feature)}),
          features_(memory_.as<Feature>()) {
        Index column = 0;
        for (Index number = 0; number < count_; ++number) {
            const Feature& feature =
                *new (features_ + number) Feature(plan_feature(number, column));
            const Index width = feature.lookup.plan.width;
            if (pools) column += width;
            check.that(pools || width == out.cols, "out has ", out.cols, " columns; expected ",
                       width, ", the width of every table");
            widest_ = greater(widest_, width);
            serial_ns_ += feature.ns;
        }
        check.shape("out", out, pools ? batch_ : ids.size, pools ? column : out.cols);
    }

    void run() {
        const Team team(options_.executor, serial_ns_);
        const Index tasks = plan_tasks(team.size());
        Arrangement parts;
        const bool copies_weights = !options_.weights.empty() && !has_plain_weights();
        // A task's bags may end up to one bag past its share.
        const Index most_ids = lesser(ids_.size, most_share_ + (pools_ ? bags_.length_bits() : 0));
        parts.add<Index>(most_ids + kMostAhead);
        weights_offset_ = parts.add<float>(copies_weights ? most_ids : 0);
        const Index slot_bytes = parts.size();
        const Index carried_bytes = pools_ ? round_up(8 * widest_, kCacheLine) : 0;
        const Index stage_bytes = has_dense_rows(out_, DType::float32)
                                      ? 0
                                      : round_up(4 * greater(kStagedFloats, widest_), kCacheLine);
        const Index worker_bytes = 2 * slot_bytes + carried_bytes + stage_bytes;
        const Scratch memory(team.size() * worker_bytes);

        std::atomic<bool> failed = false;
        team.run(tasks, [&](Claims& claims) {
            std::byte* own = memory.as(claims.worker() * worker_bytes);
            std::array<Task, 2> slots;  // NOLINT(*-member-init): each is written before it is read.
            const Task* waiting = nullptr;
            for (std::size_t turn = 0;; turn ^= 1) {
                const Index number = claims.next();
                if (number >= 0)
                    slots[turn] =
                        prepare(number, waiting, own + static_cast<Index>(turn) * slot_bytes);
                slots[turn].lookup.carried = reinterpret_cast<float*>(own + 2 * slot_bytes);
                if (waiting != nullptr &&
                    !perform(*waiting, Stage(own + 2 * slot_bytes + carried_bytes)))
                    failed = true;
                if (number < 0) return;
                waiting = &slots[turn];
            }
        });
        if (failed) refuse_ids();
    }

private:
    [[nodiscard]] Index first_id(Index feature) const { return bags_.start(feature * batch_); }

    [[nodiscard]] bool has_plain_weights() const {
        return !options_.positional && has_dense_rows(options_.weights, DType::float32);
    }

    [[nodiscard]] Feature plan_feature(Index number, Index column) const {
        const TableView& table = tables_[number];
        const RowPlan plan = check_table(check_, table, number);
        check_.disjoint("a table", table.bytes, out_);
        Lookup lookup = rows_in_order(plan, table.bytes);
        lookup.lowest_id = maps_ids(table) ? kPaddingId : options_.allow_pruned ? kPrunedId : 0;

        const Index ids = first_id(number + 1) - first_id(number);
        const bool is_one_hot =
            pools_ && ids == batch_ && options_.weights.empty() &&
            (bags_.length_bits() == 1 ||
             kernels_.jagged.step_bits(bags_.offsets() + number * batch_, batch_ + 1) == 1);
        const bool is_cached = table.bytes.rows * plan.bytes <= kCachedBytes;
        const Index lines = ceil_div(plan.bytes, kCacheLine);
        lookup.ahead = is_cached ? kCachedAhead : greater(kLinesInFlight / lines, 2);
        if (!is_cached && pools_ && !is_one_hot && plan.width > kNarrowWidth) {
            lookup.ahead += lesser(kRowsInPass, 2 * ids / greater(batch_, 1));
        }
        const auto width = static_cast<double>(plan.width);
        const double id_ns =
            std::max(1 + 0.03 * width, is_cached ? 0 : 5 * static_cast<double>(lines));
        const double row_ns = 3 + 0.1 * width;
        return {.lookup = lookup,
                .column = column,
                .bag_cost = 1 + static_cast<Index>(row_ns / id_ns),
                .ns = id_ns * static_cast<double>(ids) +
                      row_ns * static_cast<double>(pools_ ? batch_ : ids),
                .is_one_hot = is_one_hot};
    }

    /// Returns the number of tasks.
    Index plan_tasks(int workers) {
        const double task_ns =
            workers == 1 ? 2 * kLongestTaskNs
                         : std::clamp(serial_ns_ / (4 * workers), kShortestTaskNs, kLongestTaskNs);
        Index tasks = 0;
        for (Index number = 0; number < count_; ++number) {
            Feature& feature = features_[number];
            const Index ids = first_id(number + 1) - first_id(number);
            feature.first_task = tasks;
            feature.tasks =
                lesser(1 + static_cast<Index>(feature.ns / task_ns), pools_ ? batch_ : ids);
            tasks += feature.tasks;
            const Index cost = ids + (pools_ ? batch_ * feature.bag_cost : 0);
            most_share_ = greater(most_share_, ceil_div(cost, greater(feature.tasks, 1)));
        }
        return tasks;
    }

    /// The first output row of a feature's `part`th task.
    [[nodiscard]] Index boundary(Index number, Index part) const {
        const Feature& feature = features_[number];
        if (pools_)
            return bags_.cut(number * batch_, batch_, feature.bag_cost, part, feature.tasks) -
                   number * batch_;
        const Index ids = first_id(number + 1) - first_id(number);
        return first_id(number) + lesser(ids, part * ceil_div(ids, feature.tasks));
    }

    /// Gets a task's ids and weights into the form that kernels take, in `memory` if need be.
    Task prepare(Index task, const Task* before, std::byte* memory) const {
        const Feature* feature = std::ranges::upper_bound(features_, features_ + count_, task, {},
                                                          &Feature::first_task) -
                                 1;
        const Index number = feature - features_;
        const Index part = task - feature->first_task;
        Task result{number, boundary(number, part), boundary(number, part + 1), feature->lookup};
        Lookup& lookup = result.lookup;
        lookup.first = pools_ ? bags_.start(number * batch_ + result.begin) : result.begin;
        const Index end = pools_ ? bags_.start(number * batch_ + result.end) : result.end;
        if (end == lookup.first) return result;

        const TableView& table = tables_[number];
        const Index needed = end + lookup.ahead + kRowsTouched - lookup.first;
        const ConstIndices ids = ids_.part(lookup.first, lesser(needed, ids_.size - lookup.first));
        lookup.ids = ids.data;
        if (maps_ids(table) || ids.dtype != DType::int64 || ids.size < needed) {
            auto* rows = reinterpret_cast<Index*>(memory);
            if (maps_ids(table)) {
                map_ids(table, options_.allow_pruned, ids, rows);
            } else {
                kernels_.jagged.widen(ids, rows);
            }
            std::fill(rows + ids.size, rows + needed, 0);
            lookup.ids = rows;
        }
        if (!options_.weights.empty())
            lookup.weights = weights_for(result, end, memory + weights_offset_);

        if (before != nullptr && before->feature == number && before->end == result.begin)
            return result;
        for (Index i = 0; i < lesser(lookup.ahead, end - lookup.first); ++i) {
            const auto row =
                reinterpret_cast<std::uintptr_t>(lookup.table) +
                element<std::uintptr_t>(lookup.ids, i) * static_cast<std::uintptr_t>(lookup.stride);
            for (Index at = 0; at < lesser(lookup.plan.bytes, 4096); at += kCacheLine)
                prefetch(row, at);
            prefetch(row, lookup.plan.bytes - 1);
        }
        return result;
    }

    const void* weights_for(const Task& task, Index end, std::byte* memory) const {
        const ConstMatrix& weights = options_.weights;
        const Index first = task.lookup.first;
        if (!options_.positional) {
            return Stage(memory)
                .read(kernels_.quantize, weights.block(0, first, 1, end - first), DType::float32)
                .data;
        }
        for (Index bag = task.feature * batch_ + task.begin; bag < task.feature * batch_ + task.end;
             ++bag) {
            const Index length = bags_.length(bag);
            copy_block(kernels_.quantize,
                       weights.block(weights.rows == 1 ? 0 : task.feature, 0, 1, length),
                       {memory + 4 * (bags_.start(bag) - first), DType::float32, 1, length});
        }
        return memory;
    }

    /// Returns false if an id is out of range.
    [[nodiscard]] bool perform(const Task& task, Stage stage) const {
        const Feature& feature = features_[task.feature];
        const Lookup& lookup = task.lookup;
        const int codec = static_cast<int>(lookup.plan.codec);
        const Index width = lookup.plan.width;
        const Index height =
            has_dense_rows(out_, DType::float32) ? out_.rows : greater(kStagedFloats / width, 1);
        bool valid = true;
        for (Index row = task.begin; row < task.end && valid; row += height) {
            const Matrix part =
                out_.block(row, feature.column, lesser(height, task.end - row), width);
            const Index* offsets = pools_ ? bags_.offsets() + task.feature * batch_ + row : &row;
            stage.write(kernels_.quantize, part, DType::float32, [&](const Matrix& floats) {
                valid = pools_ && !feature.is_one_hot
                            ? kernels_.embedding.pool[codec](lookup, options_.pooling, offsets,
                                                             float_rows(floats))
                            : kernels_.embedding.read[codec](lookup, *offsets, float_rows(floats));
            });
        }
        return valid;
    }

    [[noreturn]] void refuse_ids() const {
        for (Index number = 0; number < count_; ++number) {
            check_ids(check_, tables_[number], number, options_.allow_pruned, ids_,
                      first_id(number), first_id(number + 1));
        }
        check_.refuse("the ids changed during the call; expected them to stay as they are");
    }

    const KernelTable& kernels_ = kernels();
    const Check& check_;
    const TableView* tables_;
    Index count_;
    ConstIndices ids_;
    const Segments& bags_;
    Index batch_;
    Matrix out_;
    const LookupOptions& options_;
    bool pools_;
    Index widest_ = 0;
    double serial_ns_ = 0;
    Index most_share_ = 0;  ///< The most ids in a task, but for its last bag.
    Index weights_offset_ = 0;
    Scratch memory_;
    Feature* features_;
};

/// Checks what both kinds of lookup take, and returns the bags.
Segments check_call(const Check& check, Features features, ConstIndices ids, ConstIndices offsets,
                    const Matrix& out) {
    check.that(features.count >= 1 && features.count <= INT32_MAX && features.tables != nullptr,
               "there are ", features.count, " features; expected at least one, each with a table");
    check.indices("ids", ids);
    check.output("out", out);
    check.floats("out", out.dtype);
    check.disjoint("ids", ids.row(), out);
    check.that(offsets.size >= 1 && (offsets.size - 1) % features.count == 0, "offsets has ",
               offsets.size, " values; expected ", features.count,
               " for each sample, and one more");
    return {check, offsets, ids.size, [&](Index position) {
                const Index number = lesser(
                    greater(position - 1, 0) / greater((offsets.size - 1) / features.count, 1),
                    features.count - 1);
                return table_name(features.tables[number], number);
            }};
}

void check_weights(const Check& check, const LookupOptions& options, Index features,
                   const Segments& bags, const Matrix& out) {
    const ConstMatrix& weights = options.weights;
    if (weights.data == nullptr && weights.rows == 0 && weights.cols == 0) return;
    check.input("weights", weights);
    check.floats("weights", weights.dtype);
    check.disjoint("weights", weights, out);
    check.that(options.pooling != Pooling::max,
               "the mode is max; expected sum or mean with weights");
    if (!options.positional) return check.shape("weights", weights, 1, bags.total());
    check.that((weights.rows == 1 || weights.rows == features) && weights.cols >= bags.longest(),
               "the positional weights are ", weights.rows, " x ", weights.cols,
               "; expected one row or ", features, ", as long as the longest bag's ",
               bags.longest(), " ids");
}

}  // namespace

Pooling parse_pooling(std::string_view name) {
    constexpr std::array kNames{"sum", "mean", "max"};
    return static_cast<Pooling>(find_name("mode", name, kNames));
}

void lookup_bags(Features features, ConstIndices ids, ConstIndices offsets, const Matrix& out,
                 const LookupOptions& options) {
    constexpr Check check("lookup_bags");
    check.that(options.pooling <= Pooling::max, "the pooling is unknown");
    const Segments bags = check_call(check, features, ids, offsets, out);
    check_weights(check, options, features.count, bags, out);
    Lookups(check, features, ids, bags, out, options, true).run();
}

void lookup_rows(Features features, ConstIndices ids, ConstIndices offsets, const Matrix& out,
                 const LookupOptions& options) {
    constexpr Check check("lookup_rows");
    check.that(options.weights.empty(), "there are weights; expected none without pooling");
    const std::array<Index, 2> all{0, ids.size};
    const Segments owners =
        check_call(check, features, ids,
                   offsets.size == 0 && features.count == 1 ? ConstIndices(all) : offsets, out);
    Lookups(check, features, ids, owners, out, options, false).run();
}

}  // namespace pestle
