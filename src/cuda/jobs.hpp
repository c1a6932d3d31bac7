// The arguments of the GPU's kernels, which the host and NVRTC both compile.
//
// The kernel of a Job is `perform<variant>(job)`, in the header that the Job names. Strides are in
// bytes.
#pragma once

#include <cstddef>

#include "embedding/row_plan.hpp"
#include "training/rules.hpp"

namespace pestle::cuda {

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 128;
inline constexpr int kThreadColumns = 4;

/// The number of blocks is how many have to fit a multiprocessor.
#define PESTLE_JOB_OF(name, header, variants, blocks)              \
    static constexpr const char* kName = #name;                    \
    static constexpr const char* kHeader = "cuda/" #header ".hpp"; \
    static constexpr int kVariants = variants;                     \
    static constexpr int kBlocks = blocks
#define PESTLE_JOB(name, header, variants) PESTLE_JOB_OF(name, header, variants, 7)

/// A bad value that a kernel has met.
struct Fault {
    enum class Kind : std::uint8_t {
        id,
        remapped,
        offset,
        long_bag,
        row,
        length,
        pick,
        total,
        frames,
        operation
    };

    Kind kind;
    Index table;
    Index position;
    Index value;
    Index limit;
};

/// In the host's memory, which it reads without waiting. It holds a fault while the counts differ.
struct Mailbox {
    Fault fault;
    char message[120];  ///< For a user's operator.
    volatile unsigned written;
    volatile unsigned read;
};

struct Faults {
    Mailbox* mailbox;
    /// On the device, where atomics work: the count of faults that have a writer.
    unsigned* claim;
    unsigned* has_any{};  ///< Optional, and set by each of this call's.
};

/// int32 or int64.
struct Integers {
    void* data;
    Index size;
    bool is_wide;
};

struct FloatRows {
    std::byte* first;
    Index stride;
    RowCodec type;  ///< float32, float16 or bfloat16.
};

struct UploadJob {
    PESTLE_JOB(UploadJob, scan_kernels, 1);
    static constexpr Index kMostWords = 500;

    Index* target;
    Index count;
    Index words[kMostWords];
};

/// Running sums, with a warp for each tile. The first variant writes `totals`, and the second reads
/// them.
struct ScanJob {
    PESTLE_JOB(ScanJob, scan_kernels, 2);

    Integers lengths;
    /// They may be `lengths`, or one more. Each is the sum of the lengths before it.
    Integers sums;
    bool is_inclusive;
    Index tile;
    Index* totals;
    Faults faults;
};

/// One pass of a stable radix sort, with a warp for each tile. The first variant counts the digits,
/// as [digit][tile], and the second moves the items to where the counts' running sums say.
struct SortJob {
    PESTLE_JOB(SortJob, scan_kernels, 2);
    static constexpr int kDigitBits = 8;
    static constexpr Index kDigits = Index{1} << kDigitBits;
    static constexpr Index kTile = 512;

    Index count;
    int shift;
    const Index* keys;
    const std::int32_t* values;  ///< Null for the items' positions.
    std::int32_t* counts;
    Index* new_keys;
    std::int32_t* new_values;
};

/// The bags of one feature, or of one feature and rank.
struct Part {
    Index first_bag;
    Index bags;
    /// Its output or that one's gradient: the row of its first bag, or of id 0.
    std::byte* floats;
    Index floats_stride;

    const std::byte* table;
    Index stride;
    Index rows;
    Integers remap;
    Index padding_id;
    std::int32_t width;
    std::int32_t codes;
    std::int32_t scaling;
    std::int32_t number;  ///< Of the table.
    std::int32_t feature;
    std::int8_t exponent_bits;
    std::int8_t exponent_bias;
    bool has_padding;
};

struct Bags {
    Integers ids;      ///< Without data, each is its own position.
    Integers offsets;  ///< Empty for one part that has all the ids.
    FloatRows weights;
    Index positional_weights;  ///< How many each feature has, or -1 if each id has its own.
    bool is_pooled;
    bool is_mean;
    bool allow_pruned;
    RowCodec floats_type;
    Faults faults;
};

/// A layer of threads for each part. The variant is (2 * mode + is_aligned) * kRowCodecs + codec.
struct LookupJob {
    enum Mode : std::uint8_t { kSums, kMaxima, kRows };
    PESTLE_JOB(LookupJob, lookup_kernels, 3 * 2 * kRowCodecs);
    static constexpr Index kMostParts = 32;

    Bags bags;
    Part parts[kMostParts];
};

/// A warp for each row. The variant is the codec.
struct EncodeJob {
    PESTLE_JOB(EncodeJob, encode_kernels, kRowCodecs);

    FloatRows values;
    Index rows;
    RowPlan plan;
    RowLayout layout;
    std::byte* bytes;
    Index stride;
    Index padded_bytes;
    Faults faults;
};

struct TrainedTable {
    FloatRows weights;
    FloatRows states[2];
    Index width;
    Index rows;
    Index first_key;  ///< The rows of all tables are numbered together.
    Integers addresses;
    float* utilities;
};

/// One id's share of its row's gradient.
struct Term {
    const std::byte* gradient;
    float factor;
    std::int32_t table;
};

/// What the kernels of one training step share.
struct Step {
    /// Sorted ids go in runs of this many, and a run that one row fills is summed beforehand.
    static constexpr Index kRun = 128;

    Bags bags;
    const Part* parts;
    Index part_count;
    const TrainedTable* tables;
    Index widest;  ///< In whole vectors of floats.
    float max_gradient;
    Term* terms;
    Index* keys;
    const std::int32_t* positions;  ///< Of each key, once they are sorted.
    float* run_sums;
    FloatRows weights_gradient;
};

struct GradientJob {
    enum Stage : std::uint8_t { kListTerms, kProject, kSumRuns, kCountUses };
    PESTLE_JOB(GradientJob, gradient_kernels, 4);

    Step step;
};

/// A warp for each sorted id, with two rows of floats in shared memory. The variant is the
/// optimizer.
struct UpdateJob {
    PESTLE_JOB(UpdateJob, update_kernels, 9);

    Step step;
    rules::UpdateRule rule;
    std::uint64_t seed;
};

/// Ids that gain a row and ids that lose one are each numbered in order, and paired by number.
struct PruneJob {
    enum Stage : std::uint8_t { kStart, kSample, kMark, kListRows, kHandOver };
    PESTLE_JOB(PruneJob, prune_kernels, 5);

    TrainedTable table;
    Index state_widths[2];
    const unsigned* is_cancelled;
    bool is_warm;
    Index first_sample;
    Index sample_stride;
    Index* samples;          ///< The bits of utilities, which order as they do.
    const Index* threshold;  ///< One of those.
    Index* comers;  ///< For each id, 1 or 0, and then the running sums of that and one more.
    Index* leavers;
    Index* free_rows;
};

/// Picks runs of `batch` bags each.
struct PermuteJob {
    enum Stage : std::uint8_t { kPickLengths, kMoveRows };
    PESTLE_JOB(PermuteJob, move_kernels, 2);

    Integers lengths;
    Integers order;
    Integers new_lengths;
    Index batch;
    const Index* offsets;
    const Index* new_offsets;
    Index rows;
    Index new_rows;
    const std::byte* source;
    Index source_stride;
    std::byte* target;
    Index target_stride;
    Index bytes;  ///< Of a row.
    Index piece;  ///< A power of two, up to 16, to which all of that is aligned.
    Faults faults;
};

/// A layer of threads for each block.
struct RegroupJob {
    PESTLE_JOB(RegroupJob, move_kernels, 1);
    static constexpr Index kMostBlocks = 80;

    struct Block {
        const std::byte* source;  ///< Null for zeros.
        Index source_stride;
        std::byte* target;
        Index target_stride;
        Index bytes;
        Index piece;
    };

    Index rows;
    Block blocks[kMostBlocks];
};

/// target = source + addend, for rows of floats. A thread moves one vector.
struct CopyJob {
    PESTLE_JOB(CopyJob, move_kernels, 1);

    Index rows;
    Index columns;
    FloatRows target;
    FloatRows source;  ///< Without data, each value is `constant`.
    FloatRows addend;  ///< Optional.
    float constant;
};

}  // namespace pestle::cuda
