#include "embedding/table_ids.hpp"

#include "jagged/index_types.hpp"

namespace pestle {
namespace {

constexpr Index kBadId = INT64_MAX;

}  // namespace

std::string table_name(const TableView& table, Index number) {
    return "table " +
           (table.name != nullptr ? '"' + std::string(table.name) + '"' : std::to_string(number));
}

RowPlan check_table(const Check& check, const TableView& table, Index number) {
    try {
        constexpr Check bare("");
        const RowPlan plan = plan_row(bare, table.spec);
        check_row_bytes(bare, "bytes", table.bytes, plan.bytes);
        if (table.remap.size != 0) bare.indices("remap", table.remap);
        return plan;
    } catch (const std::invalid_argument& error) {
        check.refuse(table_name(table, number), error.what());
    }
}

void map_ids(const TableView& table, bool allow_pruned, ConstIndices ids, Index* rows) {
    const bool has_padding = table.padding_id.has_value();
    const Index padding = table.padding_id.value_or(0);
    const Index limit = table.remap.size != 0 ? table.remap.size : table.bytes.rows;
    with_index_types(ids, table.remap, [&](auto given, auto remap) {
        const bool remaps = table.remap.size != 0;
        for (Index i = 0, count = ids.size; i < count; ++i) {
            constexpr Index kAhead = 32;
            const Index id = given[i];
            Index row = allow_pruned && id == kPrunedId ? kPrunedId : kBadId;
            if (remaps) remap.prefetch(given[lesser(i + kAhead, count - 1)]);
            if (is_below(id, limit)) [[likely]] {
                row = remaps ? remap[id] : id;
                if (row < kPrunedId) row = kBadId;
            }
            rows[i] = has_padding && id == padding ? kPaddingId : row;
        }
    });
}

void check_ids(const Check& check, const TableView& table, Index number, bool allow_pruned,
               ConstIndices ids, Index begin, Index end) {
    for (Index position = begin; position < end; ++position) {
        Index row = 0;
        map_ids(table, allow_pruned, ids.part(position, 1), &row);
        if (row < table.bytes.rows) continue;
        const Index id = ids[position];
        const bool is_remapped = is_below(id, table.remap.size);
        const Index limit =
            table.remap.size != 0 && !is_remapped ? table.remap.size : table.bytes.rows;
        check.refuse(table_name(table, number), " has the id ", id, " at position ", position,
                     is_remapped ? ", which is remapped to " + std::to_string(table.remap[id]) : "",
                     "; expected at least ", is_remapped || allow_pruned ? -1 : 0, " and below ",
                     limit);
    }
}

}  // namespace pestle
