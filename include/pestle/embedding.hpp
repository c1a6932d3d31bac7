// Embedding tables: pooled and plain lookups in one table or many, and row updates.
//
// An id that is out of range or a malformed offset throws, naming the table, the position and the
// value. The output is then unspecified.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "pestle/array.hpp"
#include "pestle/export.h"
#include "pestle/rows.hpp"
#include "pestle/runtime.hpp"

namespace pestle {

/// A table in the caller's memory, which may be a mapped file.
struct TableView {
    /// A uint8 matrix with a row of the table in each row, as `encode_rows` writes it.
    ConstMatrix bytes{};
    RowSpec spec{};
    /// If not empty, the row of each id, or -1 for an id that was pruned.
    ConstIndices remap{};
    /// An id, in range or not, that bags leave out. A plain lookup gives zeros for it.
    std::optional<std::int64_t> padding_id{};
    /// For messages. Without it they give the table's position in the call.
    const char* name = nullptr;
};

/// The table of each feature of a call. Features may share a table.
struct Features {
    const TableView* tables = nullptr;
    std::int64_t count = 0;

    Features(const TableView* first, std::int64_t size) : tables(first), count(size) {}
    Features(const TableView& table) : Features(&table, 1) {}
    Features(const std::vector<TableView>& all)
        : Features(all.data(), static_cast<std::int64_t>(all.size())) {}
};

/// An empty bag gives zeros. `mean` counts pruned ids but not padding, and ignores the weights'
/// sum.
enum class Pooling : std::uint8_t { sum, mean, max };

PESTLE_EXPORT Pooling parse_pooling(std::string_view name);

struct LookupOptions {
    Pooling pooling = Pooling::sum;
    /// For `sum` and `mean`: floats that multiply the rows, one row with a weight for each id.
    ConstMatrix weights{};
    /// Makes `weights` go by an id's position in its bag. It has one row, or one for each feature.
    bool positional = false;
    /// Takes the id -1 for a pruned one, as FBGEMM's table-batched modules do. A pruned id adds
    /// nothing to a bag, and a plain lookup gives zeros for it.
    bool allow_pruned = false;
    Executor* executor = nullptr;
    /// For variable batch sizes, the integer number of bags for each feature (row) and rank
    /// (column). Bags go by feature, rank and sample. Pooled output is one row, by rank, feature
    /// and sample.
    ConstMatrix batch_sizes{};
};

/// Pools a batch of B bags for each feature. Bag b of feature f holds the ids from
/// offsets[f * B + b] up to the next offset; the first offset is 0 and the last is ids.size. Row b
/// of the float matrix `out` gets the features' results side by side.
PESTLE_EXPORT void lookup_bags(Features features, ConstIndices ids, ConstIndices offsets,
                               const Matrix& out, const LookupOptions& options = {});

/// Writes the row of each id, unpooled. The tables have one width, and `offsets` is as for
/// `lookup_bags`. For a single feature it may be empty.
PESTLE_EXPORT void lookup_rows(Features features, ConstIndices ids, ConstIndices offsets,
                               const Matrix& out, const LookupOptions& options = {});

/// Replaces the row of each id with the same row of the float matrix `values`; of equal ids the
/// last counts. `table.bytes` must be writable and not in use. If this throws, no row has changed.
PESTLE_EXPORT void update_rows(const TableView& table, ConstIndices ids, const ConstMatrix& values,
                               Executor* executor = nullptr);

/// A table in memory of its own, which is on huge pages where the system has them. Copies share the
/// rows. Any number of threads may look up at once.
class EmbeddingTable {
public:
    /// Encodes the rows of the float matrix `weights`.
    PESTLE_EXPORT EmbeddingTable(const ConstMatrix& weights, const RowSpec& spec,
                                 Executor* executor = nullptr);

    explicit EmbeddingTable(const ConstMatrix& weights, RowFormat format = RowFormat::int8,
                            Executor* executor = nullptr)
        : EmbeddingTable(weights, choose_row_spec(weights, format, executor), executor) {}

    /// Copies rows that are already encoded.
    PESTLE_EXPORT static EmbeddingTable from_bytes(const ConstMatrix& bytes, const RowSpec& spec,
                                                   Executor* executor = nullptr);

    /// Add a remapping, a padding id or a name to a copy of this.
    [[nodiscard]] const TableView& view() const noexcept { return view_; }

    void bag(ConstIndices ids, ConstIndices offsets, const Matrix& out,
             const LookupOptions& options = {}) const {
        lookup_bags(view_, ids, offsets, out, options);
    }

    void lookup(ConstIndices ids, const Matrix& out, const LookupOptions& options = {}) const {
        lookup_rows(view_, ids, {}, out, options);
    }

    void update(ConstIndices ids, const ConstMatrix& values, Executor* executor = nullptr) const {
        update_rows(view_, ids, values, executor);
    }

private:
    EmbeddingTable(std::int64_t rows, const RowSpec& spec);

    TableView view_;
    std::shared_ptr<std::byte> memory_;
};

}  // namespace pestle
