// Making tables and changing their rows.
#include <bit>
#include <cstring>

#include "embedding/table_ids.hpp"
#include "jagged/index_types.hpp"
#include "pestle/quantize.hpp"
#include "runtime/memory.hpp"

namespace pestle {
namespace {

/// A lookup costs about as much as the cache lines that it touches, so rows start on their
/// boundaries where that takes at most an eighth more memory.
Index stride_for(Index bytes) {
    const Index aligned = bytes < kCacheLine
                              ? static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(bytes)))
                              : round_up(bytes, kCacheLine);
    return aligned - bytes <= bytes / 8 ? aligned : bytes;
}

}  // namespace

EmbeddingTable::EmbeddingTable(Index rows, const RowSpec& spec) {
    constexpr Check check("EmbeddingTable");
    const Index stride = stride_for(plan_row(check, spec).bytes);
    check.that(rows >= 0 && rows <= kMaxElements / stride, "there are ", rows, " rows of ", stride,
               " bytes; expected 0 to 2^48 bytes");
    memory_ = allocate(rows * stride);
    view_ = {{memory_.get(), DType::uint8, rows, stride}, spec};
}

EmbeddingTable::EmbeddingTable(const ConstMatrix& weights, const RowSpec& spec, Executor* executor)
    : EmbeddingTable(weights.rows, spec) {
    encode_rows(weights, spec, writable(view_.bytes), executor);
}

EmbeddingTable EmbeddingTable::from_bytes(const ConstMatrix& bytes, const RowSpec& spec,
                                          Executor* executor) {
    constexpr Check check("EmbeddingTable");
    const Index size = plan_row(check, spec).bytes;
    check_row_bytes(check, "bytes", bytes, size);
    EmbeddingTable table(bytes.rows, spec);
    const Matrix own = writable(table.view_.bytes);
    convert(bytes.block(0, 0, bytes.rows, size), own.block(0, 0, own.rows, size), executor);
    for (Index row = 0; own.cols > size && row < own.rows; ++row) {
        std::memset(own.at(row, size), 0, static_cast<std::size_t>(own.cols - size));
    }
    return table;
}

void update_rows(const TableView& table, ConstIndices ids, const ConstMatrix& values,
                 Executor* executor) {
    constexpr Check check("update_rows");
    const RowPlan plan = check_table(check, table, 0);
    check.output("the table", table.bytes);
    check.indices("ids", ids);
    check.shape("values", values, ids.size, plan.width);

    TableView unpadded = table;
    unpadded.padding_id.reset();
    const Scratch memory(ids.size * (Index{sizeof(Index)} + plan.bytes));
    auto* rows = memory.as<Index>();
    map_ids(unpadded, false, ids, rows);
    for (Index i = 0; i < ids.size; ++i) {
        if (is_below(rows[i], table.bytes.rows)) continue;
        check_ids(check, unpadded, 0, false, ids, i, i + 1);
        check.refuse(table_name(table, 0), " has the id ", ids[i], " at position ", i,
                     ", which was pruned; expected an id with a row");
    }
    const Matrix encoded(rows + ids.size, DType::uint8, ids.size, plan.bytes);
    encode_rows(values, table.spec, encoded, executor);

    const Matrix target = writable(table.bytes);
    for (Index i = 0; i < ids.size; ++i) {
        constexpr Index kAhead = 16;
        prefetch(target.at(rows[lesser(i + kAhead, ids.size - 1)], 0));
        std::memcpy(target.at(rows[i], 0), encoded.at(i, 0), static_cast<std::size_t>(plan.bytes));
    }
}

}  // namespace pestle
