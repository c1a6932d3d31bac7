// What the ids of one table mean: which row each stands for, and which are errors.
#pragma once

#include <string>

#include "embedding/row_spec.hpp"

namespace pestle {

/// How messages call a table, which is the `number`th of its call.
std::string table_name(const TableView& table, Index number);

/// Checks everything about a table but its contents.
RowPlan check_table(const Check& check, const TableView& table, Index number);

/// Whether a table's ids are other than the numbers of its rows.
inline bool maps_ids(const TableView& table) {
    return table.remap.size != 0 || table.padding_id.has_value();
}

/// Writes the row or the stand-in for each id. An id that is an error gets a row out of range.
void map_ids(const TableView& table, bool allow_pruned, ConstIndices ids, Index* rows);

/// Throws for the first id from position `begin` to `end` that is an error, if there is one.
void check_ids(const Check& check, const TableView& table, Index number, bool allow_pruned,
               ConstIndices ids, Index begin, Index end);

}  // namespace pestle
