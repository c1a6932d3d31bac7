// Lookups in many tables at once.
//
// A task is some consecutive bags of one feature, or some of its ids if they are not pooled. Each
// feature gets tasks in proportion to its work. A worker prepares each task before it runs the one
// before, so that the first rows of a table arrive while it is still busy with the last.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "embedding/batch.hpp"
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

/// A part of the batch, as work.
struct Feature {
    const Batch::Part& part;
    Lookup lookup;
    Index first_task;
    Index tasks;
    Index bag_cost;  ///< In ids.
    double ns;
    bool is_one_hot;  ///< Whether each bag is just one row, which then needs no pooling.
};

/// A range of a feature's output rows, and a lookup that has their ids.
struct Task {
    Index feature;
    Index begin;
    Index end;
    Lookup lookup;
};

class Lookups {
public:
    Lookups(const Check& check, Features tables, ConstIndices ids, ConstIndices offsets,
            const Matrix& out, const LookupOptions& options, bool pools)
        : check_(check),
          tables_(tables.tables),
          ids_(ids),
          batch_(check, tables, ids, offsets, options.batch_sizes, {"out", out, pools}),
          count_(std::ssize(batch_.parts())),
          out_(out),
          options_(options),
          pools_(pools),
          memory_(count_ * Index{sizeof(Feature)}),
          features_(memory_.as<Feature>()) {
        check.output("out", out);
        check.disjoint("ids", ids.row(), out);
        check_weights(tables.count);
        for (Index number = 0; number < count_; ++number) {
            const Feature& feature =
                *new (features_ + number) Feature(plan_feature(batch_.parts().data()[number]));
            widest_ = greater(widest_, feature.lookup.plan.width);
            serial_ns_ += feature.ns;
        }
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
        const WorkerScratch memory(team.size(), worker_bytes);

        std::atomic<bool> failed = false;
        team.run(tasks, [&](Claims& claims) {
            std::byte* own = memory.of(claims.worker());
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
        if (failed) batch_.refuse_ids(check_, tables_, ids_, options_.allow_pruned);
    }

private:
    void check_weights(Index features) const {
        const ConstMatrix& weights = options_.weights;
        check_lookup_weights(check_, options_, features, ids_.size);
        if (!is_given(weights)) return;
        check_.disjoint("weights", weights, out_);
        if (!options_.positional) return;
        check_.that(weights.cols >= bags_.longest(), "there are ", weights.cols,
                    " positional weights; expected as many as the longest bag's ", bags_.longest(),
                    " ids");
    }

    [[nodiscard]] bool has_plain_weights() const {
        return !options_.positional && has_dense_rows(options_.weights, DType::float32);
    }

    [[nodiscard]] Feature plan_feature(const Batch::Part& part) const {
        const TableView& table = tables_[part.feature];
        const RowPlan& plan = part.plan;
        check_.disjoint("a table", table.bytes, out_);
        Lookup lookup = rows_in_order(plan, table.bytes);
        lookup.lowest_id = maps_ids(table) ? kPaddingId : options_.allow_pruned ? kPrunedId : 0;

        const Index ids = part.ids;
        const bool is_one_hot =
            pools_ && ids == part.bags && options_.weights.empty() &&
            (bags_.length_bits() == 1 ||
             kernels_.jagged.step_bits(bags_.offsets() + part.first_bag, part.bags + 1) == 1);
        const bool is_cached = table.bytes.rows * plan.bytes <= kCachedBytes;
        const Index lines = ceil_div(plan.bytes, kCacheLine);
        lookup.ahead = is_cached ? kCachedAhead : greater(kLinesInFlight / lines, 2);
        if (!is_cached && pools_ && !is_one_hot && plan.width > kNarrowWidth) {
            lookup.ahead += lesser(kRowsInPass, 2 * ids / greater(part.bags, 1));
        }
        const auto width = static_cast<double>(plan.width);
        const double id_ns =
            std::max(1 + 0.03 * width, is_cached ? 0 : 5 * static_cast<double>(lines));
        const double row_ns = 3 + 0.1 * width;
        return {
            .part = part,
            .lookup = lookup,
            .bag_cost = 1 + static_cast<Index>(row_ns / id_ns),
            .ns = id_ns * static_cast<double>(ids) + row_ns * static_cast<double>(part.rows.rows),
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
            const Batch::Part& part = feature.part;
            feature.first_task = tasks;
            feature.tasks = lesser(1 + static_cast<Index>(feature.ns / task_ns), part.rows.rows);
            tasks += feature.tasks;
            const Index cost = part.ids + (pools_ ? part.bags * feature.bag_cost : 0);
            most_share_ = greater(most_share_, ceil_div(cost, greater(feature.tasks, 1)));
        }
        return tasks;
    }

    /// The first output row of a feature's `task`th task.
    [[nodiscard]] Index boundary(const Feature& feature, Index task) const {
        const Batch::Part& part = feature.part;
        if (!pools_) return lesser(part.ids, task * ceil_div(part.ids, feature.tasks));
        return bags_.cut(part.first_bag, part.bags, feature.bag_cost, task, feature.tasks) -
               part.first_bag;
    }

    /// The position of the first id for one of a part's output rows.
    [[nodiscard]] Index first_id(const Batch::Part& part, Index row) const {
        return pools_ ? bags_.start(part.first_bag + row) : part.first_id + row;
    }

    /// Gets a task's ids and weights into the form that kernels take, in `memory` if need be.
    Task prepare(Index task, const Task* before, std::byte* memory) const {
        const Feature* feature = std::ranges::upper_bound(features_, features_ + count_, task, {},
                                                          &Feature::first_task) -
                                 1;
        const Index number = feature - features_;
        const Index own = task - feature->first_task;
        Task result{number, boundary(*feature, own), boundary(*feature, own + 1), feature->lookup};
        Lookup& lookup = result.lookup;
        lookup.first = first_id(feature->part, result.begin);
        const Index end = first_id(feature->part, result.end);
        if (end == lookup.first) return result;

        const TableView& table = tables_[feature->part.feature];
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
        const Batch::Part& part = features_[task.feature].part;
        for (Index bag = part.first_bag + task.begin; bag < part.first_bag + task.end; ++bag) {
            const Index length = bags_.length(bag);
            copy_block(kernels_.quantize,
                       weights.block(weights.rows == 1 ? 0 : part.feature, 0, 1, length),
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
            has_dense_rows(out_, DType::float32) ? task.end : greater(kStagedFloats / width, 1);
        bool valid = true;
        for (Index row = task.begin; row < task.end && valid; row += height) {
            const Matrix part =
                writable(feature.part.rows).block(row, 0, lesser(height, task.end - row), width);
            stage.write(kernels_.quantize, part, DType::float32, [&](const Matrix& floats) {
                valid =
                    pools_ && !feature.is_one_hot
                        ? kernels_.embedding.pool[codec](
                              lookup, options_.pooling,
                              bags_.offsets() + feature.part.first_bag + row, float_rows(floats))
                        : kernels_.embedding.read[codec](lookup, first_id(feature.part, row),
                                                         float_rows(floats));
            });
        }
        return valid;
    }

    const KernelTable& kernels_ = kernels();
    const Check& check_;
    const TableView* tables_;
    ConstIndices ids_;
    Batch batch_;
    const Segments& bags_ = batch_.bags();
    Index count_;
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

}  // namespace

Pooling parse_pooling(std::string_view name) {
    constexpr std::array kNames{"sum", "mean", "max"};
    return static_cast<Pooling>(find_name("mode", name, kNames));
}

void lookup_bags(Features features, ConstIndices ids, ConstIndices offsets, const Matrix& out,
                 const LookupOptions& options) {
    constexpr Check check("lookup_bags");
    check.that(options.pooling <= Pooling::max, "the pooling is unknown");
    Lookups(check, features, ids, offsets, out, options, true).run();
}

void lookup_rows(Features features, ConstIndices ids, ConstIndices offsets, const Matrix& out,
                 const LookupOptions& options) {
    constexpr Check check("lookup_rows");
    check.that(options.weights.empty(), "there are weights; expected none without pooling");

    Lookups(check, features, ids, offsets, out, options, false).run();
}

}  // namespace pestle
