// A step has three phases, and only the last one changes a table:
//
// 1. List. Each chunk of bags checks its ids and writes an Occurrence for each.
// 2. Deal. A table with many ids has them dealt into buckets by row, which keeps their order.
// 3. Update. Each bucket finds its distinct rows with a hash table that stays in cache.
//
// Rows are updated in the order of their first ids, so most read their gradient from the
// first-level cache, as sorting would not let them. No sum depends on the chunks or the buckets.
#include "training/backward.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <numeric>
#include <vector>

#include "quantize/copy.hpp"
#include "runtime/kernel_table.hpp"

namespace pestle {
namespace {

constexpr Index kChunkIds = 4096;
constexpr Index kMostBucketIds = 16384;
constexpr Index kFewestBucketIds = 128;
/// More streams than this would make dealing miss the cache.
constexpr Index kMostBuckets = 1024;
constexpr Index kTasksPerWorker = 4;
constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

double ns_per_id(Index width) {
    return 15 + 0.5 * static_cast<double>(width);
}

struct Table {
    TableStep step;
    Index parts = 0;
    Index ids = 0;
    Index gradient_rows = 0;
    Index first_id = 0;  ///< Among all occurrences, which go table by table.
    Index first_bucket = 0;
    Index buckets = 1;   ///< A power of two.
    bool packs = false;  ///< Whether its gradients are copied to dense float32 rows.
    Index first_packed = 0;
};

/// Some rows of a part's gradient, and their ids.
struct Chunk {
    const Batch::Part* part;
    Index table;
    Index begin;
    Index end;
    Index first_id;
    Index ids;
    Index occurrence;  ///< Where its first id is listed.
    Index offset;      ///< Of its first row, in floats after the table's gradients.
    Index places;      ///< Where its position in each bucket is kept.
};

struct Bucket {
    Index table;
    Index first;
    Index count;
};

/// Rows whose states share a cache line share a bucket.
Index bucket_of(Index row, Index buckets) {
    return static_cast<Index>(static_cast<std::uint64_t>(row >> 4) * 0x9FB21C651E98DF25 >> 40) &
           (buckets - 1);
}

/// One worker's memory for grouping the occurrences of a bucket by row.
class Grouping {
public:
    explicit Grouping(Index most_ids, Index widest) {
        Arrangement parts;
        parts.add<std::uint32_t>(slots_for(most_ids));
        groups_ = parts.add<std::uint32_t>(most_ids);
        ends_ = parts.add<std::uint32_t>(most_ids + 1);
        rows_ = parts.add<Index>(most_ids + 1 + kUpdateLookahead);
        terms_ = parts.add<Term>(most_ids + kUpdateLookahead);
        room_ = parts.add<float>(2 * round_up(widest, kCacheLine / 4));
        bytes_ = parts.size();
    }

    [[nodiscard]] Index bytes() const { return bytes_; }
    [[nodiscard]] float* room(std::byte* memory) const {
        return reinterpret_cast<float*>(memory + room_);
    }

    RowGroups group(const Occurrence* occurrences, Index count, Index table_rows,
                    std::byte* memory) const {
        // Groups count from 1, so that 0 marks a free slot.
        auto* slots = reinterpret_cast<std::uint32_t*>(memory);
        auto* groups = reinterpret_cast<std::uint32_t*>(memory + groups_);
        auto* ends = reinterpret_cast<std::uint32_t*>(memory + ends_);
        auto* rows = reinterpret_cast<Index*>(memory + rows_);
        auto* terms = reinterpret_cast<Term*>(memory + terms_);
        const auto size = static_cast<std::uint64_t>(lesser(slots_for(count), table_rows));
        const bool is_direct = table_rows <= slots_for(count);
        const int shift = is_direct ? 0 : std::countl_zero(size - 1);
        const std::uint64_t multiplier = is_direct ? 1 : kGoldenRatio;
        std::fill_n(slots, size, 0);
        std::fill_n(ends, count + 1, 0);

        std::uint32_t found = 0;
        for (Index i = 0; i < count; ++i) {
            const Index row = occurrences[i].row;
            std::uint64_t slot = static_cast<std::uint64_t>(row) * multiplier >> shift;
            // A free slot matches too, which leaves only collisions to be predicted.
            rows[0] = row;
            while (rows[slots[slot]] != row) slot = (slot + 1) & (size - 1);
            const std::uint32_t is_new = slots[slot] == 0 ? 1 : 0;
            found += is_new;
            const std::uint32_t group = slots[slot] | (found & (0 - is_new));
            slots[slot] = groups[i] = group;
            rows[group] = row;
            ++ends[group];
        }
        std::exclusive_scan(ends, ends + found + 1, ends, 0U);
        for (Index i = 0; i < count; ++i) terms[ends[groups[i]]++] = occurrences[i].term;
        std::fill_n(rows + 1 + found, kUpdateLookahead, rows[found]);
        std::fill_n(terms + count, kUpdateLookahead, Term{});
        return {found, rows + 1, ends + 1, terms};
    }

private:
    static Index slots_for(Index ids) {
        return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(4 * ids)));
    }

    Index groups_;
    Index ends_;
    Index rows_;
    Index terms_;
    Index room_;
    Index bytes_;
};

StridedRows strided(const Matrix& matrix) {
    return {static_cast<std::byte*>(matrix.data), matrix.row_stride * size_of(matrix.dtype)};
}

class Backward {
public:
    explicit Backward(const BackwardJob& job)
        : job_(job), tables_(job.tables.size()), team_(job.executor, survey()) {
        plan_tables();
        plan_chunks();
    }

    void run() {
        const Index ids = job_.input.ids.size;
        Arrangement parts;
        parts.add<Occurrence>(ids);
        const Index dealt_offset = parts.add<Occurrence>(places_.empty() ? 0 : ids);
        const Index packed_offset = parts.add<float>(packed_floats_);
        const Scratch memory(parts.size());
        listed_ = memory.as<Occurrence>();
        dealt_ = memory.as<Occurrence>(dealt_offset);
        packed_ = memory.as<float>(packed_offset);
        for (Table& table : tables_) {
            if (table.packs)
                table.step.gradients =
                    reinterpret_cast<const std::byte*>(packed_ + table.first_packed);
        }

        std::atomic<bool> failed = false;
        team_.for_each(std::ssize(chunks_), [&](Index task, int /*worker*/) {
            if (!list(chunks_.data()[task])) failed = true;
        });
        if (failed) job_.batch.refuse_ids(job_.check, job_.feature_views, job_.input.ids, false);

        const std::vector<Bucket> buckets = plan_buckets();
        if (!places_.empty())
            team_.for_each(std::ssize(chunks_),
                           [&](Index task, int /*worker*/) { deal(chunks_.data()[task]); });
        update(buckets);
    }

private:
    Table& table_of(const Batch::Part& part) {
        return tables_.data()[job_.feature_tables[part.feature]];
    }

    /// Adds up each table's parts, and returns the time that one core would take.
    double survey() {
        for (const Batch::Part& part : job_.batch.parts()) {
            if (part.ids == 0) continue;
            Table& table = table_of(part);
            const ConstMatrix& rows = part.rows;
            // Rows that are read again and again should not fall into the same few sets of a cache.
            const bool is_reread = rows.row_stride != rows.cols && part.ids >= 4 * rows.rows;
            table.packs = ++table.parts > 1 || job_.max_gradient != 0 || is_reread ||
                          !has_dense_rows(rows, DType::float32) || rows.row_stride < 0 ||
                          (rows.rows - 1) * rows.row_stride > kMostGradientFloats;
            table.step.gradients = rows.at(0, 0);
            table.ids += part.ids;
            table.gradient_rows += rows.rows;
            serial_ns_ += ns_per_id(rows.cols) * static_cast<double>(part.ids);
        }
        return serial_ns_;
    }

    void plan_tables() {
        Index ids = 0;
        for (std::size_t number = 0; number < tables_.size(); ++number) {
            Table& table = tables_[number];
            const TrainingTable& given = job_.tables[number];
            const Index width = given.weights.cols;
            table.step = {
                given.weights.dtype,    width,
                strided(given.weights), {strided(given.states[0]), strided(given.states[1])},
                table.step.gradients,   mix_bits(job_.seed + number)};
            table.first_id = std::exchange(ids, ids + table.ids);
            const Index floats = table.packs ? table.gradient_rows * width : 0;
            job_.check.that(floats <= kMostGradientFloats, "the gradient has ", floats,
                            " values for one table; expected fewer than 2^32");
            table.first_packed =
                std::exchange(packed_floats_, packed_floats_ + round_up(floats, kCacheLine / 4));

            Index wanted = ceil_div(table.ids, kMostBucketIds);
            if (team_.size() > 1) {
                const double share = ns_per_id(width) * static_cast<double>(table.ids) / serial_ns_;
                const auto tasks = static_cast<Index>(share * kTasksPerWorker * team_.size());
                wanted = greater(wanted, lesser(tasks, table.ids / kFewestBucketIds));
            }
            table.buckets = static_cast<Index>(
                std::bit_ceil(static_cast<std::uint64_t>(lesser(wanted, kMostBuckets))));
            table.first_bucket = std::exchange(buckets_, buckets_ + table.buckets);
        }
    }

    void plan_chunks() {
        struct Progress {
            Index ids;
            Index floats;
        };
        std::vector<Progress> listed(tables_.size());
        const Segments& bags = job_.batch.bags();
        const bool is_pooled = job_.input.is_pooled;
        Index places = 0;
        for (const Batch::Part& part : job_.batch.parts()) {
            const Index number = job_.feature_tables[part.feature];
            const Table& table = table_of(part);
            Progress& done = listed.data()[number];
            const Index count = lesser(ceil_div(part.ids, kChunkIds), part.rows.rows);
            const auto row_at = [&](Index piece) {
                return is_pooled
                           ? bags.cut(part.first_bag, part.bags, 1, piece, count) - part.first_bag
                           : lesser(piece * kChunkIds, part.ids);
            };
            const auto id_at = [&](Index row) {
                return is_pooled ? bags.start(part.first_bag + row) : part.first_id + row;
            };
            for (Index piece = 0; piece < count; ++piece) {
                const Index begin = row_at(piece);
                const Index end = row_at(piece + 1);
                const Index ids = id_at(end) - id_at(begin);
                chunks_.push_back({&part, number, begin, end, id_at(begin), ids,
                                   table.first_id + done.ids, done.floats, places});
                done = {done.ids + ids, done.floats + (end - begin) * gradient_stride(table, part)};
                if (table.buckets > 1) places += round_up(table.buckets, kCacheLine / 4);
            }
        }
        places_.resize(static_cast<std::size_t>(places));
    }

    static Index gradient_stride(const Table& table, const Batch::Part& part) {
        return table.packs ? part.rows.cols : part.rows.row_stride;
    }

    /// Returns false if an id is out of range.
    bool list(const Chunk& chunk) {
        const Table& table = tables_.data()[chunk.table];
        const Batch::Part& part = *chunk.part;
        if (table.packs && chunk.end > chunk.begin) {
            float* target = packed_ + table.first_packed + chunk.offset;
            const Matrix dense(target, chunk.end - chunk.begin, part.rows.cols);
            copy_block(kernels_.quantize, part.rows.block(chunk.begin, 0, dense.rows, dense.cols),
                       dense);
            if (job_.max_gradient != 0)
                kernels_.training.clip(target, dense.rows * dense.cols, job_.max_gradient);
        }
        list_terms(chunk, gradient_stride(table, part));

        constexpr Index kAtOnce = 512;
        for (Index done = 0; done < chunk.ids; done += kAtOnce) {
            const Index count = lesser(kAtOnce, chunk.ids - done);
            const Index position = chunk.first_id + done;
            Occurrence* occurrences = listed_ + chunk.occurrence + done;
            const TableView& view = job_.feature_views[part.feature];
            Index rows[kAtOnce];
            if (maps_ids(view)) {
                map_ids(view, false, job_.input.ids.part(position, count), rows);
            } else {
                kernels_.jagged.widen(job_.input.ids.part(position, count), rows);
            }
            for (Index i = 0, limit = view.bytes.rows; i < count; ++i) {
                if (!is_below(rows[i], limit)) return false;
                occurrences[i].row = rows[i];
            }
            std::uint32_t* counts = places_.data() + chunk.places;
            for (Index i = 0; table.buckets > 1 && i < count; ++i)
                ++counts[bucket_of(rows[i], table.buckets)];

            float floats[kAtOnce];
            if (!job_.weights_gradient.empty()) {
                kernels_.training.project(table.step, occurrences, count, floats);
                copy_block(kernels_.quantize, {floats, 1, count},
                           job_.weights_gradient.block(0, position, 1, count));
            }
            if (!job_.input.weights.empty()) {
                copy_block(kernels_.quantize, job_.input.weights.block(0, position, 1, count),
                           {floats, 1, count});
                for (Index i = 0; i < count; ++i) occurrences[i].term.factor *= floats[i];
            }
        }
        return true;
    }

    void list_terms(const Chunk& chunk, Index stride) const {
        const bool is_pooled = job_.input.is_pooled;
        const bool averages = is_pooled && job_.input.pooling == Pooling::mean;
        Occurrence* next = listed_ + chunk.occurrence;
        for (Index row = chunk.begin, offset = chunk.offset; row < chunk.end;
             ++row, offset += stride) {
            const Index length =
                is_pooled ? job_.batch.bags().length(chunk.part->first_bag + row) : 1;
            const Term term{static_cast<std::uint32_t>(offset),
                            averages ? 1 / static_cast<float>(greater(length, 1)) : 1};
            for (const Occurrence* end = next + length; next != end; ++next) next->term = term;
        }
    }

    /// Turns each chunk's counts into its places in the buckets.
    std::vector<Bucket> plan_buckets() {
        std::vector<Bucket> buckets(static_cast<std::size_t>(buckets_));
        for (const Chunk& chunk : chunks_) {
            const Table& table = tables_.data()[chunk.table];
            for (Index n = 0; n < table.buckets; ++n) {
                Bucket& bucket = buckets.data()[table.first_bucket + n];
                bucket.table = chunk.table;
                bucket.count += table.buckets == 1
                                    ? chunk.ids
                                    : std::exchange(places_.data()[chunk.places + n],
                                                    static_cast<std::uint32_t>(bucket.count));
            }
        }
        Index first = 0;
        for (Bucket& bucket : buckets) bucket.first = std::exchange(first, first + bucket.count);
        for (const Chunk& chunk : chunks_) {
            const Table& table = tables_.data()[chunk.table];
            for (Index n = 0; table.buckets > 1 && n < table.buckets; ++n)
                places_.data()[chunk.places + n] +=
                    static_cast<std::uint32_t>(buckets.data()[table.first_bucket + n].first);
        }
        std::erase_if(buckets, [](const Bucket& bucket) { return bucket.count == 0; });
        return buckets;
    }

    void deal(const Chunk& chunk) {
        const Index buckets = tables_.data()[chunk.table].buckets;
        if (buckets == 1) return;
        std::uint32_t* places = places_.data() + chunk.places;
        Occurrence* const dealt = dealt_;
        for (const Occurrence& occurrence :
             std::span(listed_ + chunk.occurrence, static_cast<std::size_t>(chunk.ids)))
            dealt[places[bucket_of(occurrence.row, buckets)]++] = occurrence;
    }

    void update(const std::vector<Bucket>& buckets) const {
        Index most_ids = 0;
        Index widest = 0;
        for (const Bucket& bucket : buckets) {
            most_ids = greater(most_ids, bucket.count);
            widest = greater(widest, tables_.data()[bucket.table].step.width);
        }
        const Grouping grouping(most_ids, widest);
        const WorkerScratch memory(team_.size(), grouping.bytes());
        team_.for_each(std::ssize(buckets), [&](Index task, int worker) {
            const Bucket& bucket = buckets.data()[task];
            const Table& table = tables_.data()[bucket.table];
            std::byte* own = memory.of(worker);
            const RowGroups groups =
                grouping.group((table.buckets > 1 ? dealt_ : listed_) + bucket.first, bucket.count,
                               job_.tables.data()[bucket.table].weights.rows, own);
            kernels_.training.update[static_cast<int>(job_.optimizer)](table.step, job_.rule,
                                                                       groups, grouping.room(own));
        });
    }

    const KernelTable& kernels_ = kernels();
    const BackwardJob& job_;
    std::vector<Table> tables_;
    double serial_ns_ = 0;
    Team team_;
    Index buckets_ = 0;
    Index packed_floats_ = 0;
    std::vector<Chunk> chunks_;
    std::vector<std::uint32_t> places_;
    Occurrence* listed_ = nullptr;
    Occurrence* dealt_ = nullptr;
    float* packed_ = nullptr;
};

}  // namespace

void update_tables(const BackwardJob& job) {
    if (job.input.ids.size > 0) Backward(job).run();
}

}  // namespace pestle
