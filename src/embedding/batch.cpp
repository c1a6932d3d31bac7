#include "embedding/batch.hpp"

#include <array>

namespace pestle {
namespace {

Index size_at(const ConstMatrix& batch_sizes, Index feature, Index rank) {
    return ConstIndices(batch_sizes.at(feature, rank), batch_sizes.dtype, 1)[0];
}

/// The feature that has a bag, or else the last.
Index owner_of(Index bag, Index features, Index bags, const ConstMatrix& batch_sizes) {
    if (!is_given(batch_sizes)) return lesser(bag / greater(bags / features, 1), features - 1);
    for (Index part = 0; part < features * batch_sizes.cols; ++part) {
        bag -= size_at(batch_sizes, part / batch_sizes.cols, part % batch_sizes.cols);
        if (bag < 0) return part / batch_sizes.cols;
    }
    return features - 1;
}

void check_batch_sizes(const Check& check, const ConstMatrix& sizes, Index features, Index bags) {
    check.input("batch_sizes", sizes);
    check.type("batch_sizes", sizes.dtype, is_index(sizes.dtype), "int32 or int64");
    check.that(sizes.rows == features && sizes.cols >= 1 && sizes.cols <= INT32_MAX / features,
               "batch_sizes is ", sizes.rows, " x ", sizes.cols, "; expected ", features,
               " features by the number of ranks");
    Index total = 0;
    for (Index part = 0; part < features * sizes.cols && total <= bags; ++part) {
        const Index size = size_at(sizes, part / sizes.cols, part % sizes.cols);
        check.that(size >= 0, "batch_sizes has ", size, "; expected at least 0");
        total += lesser(size, bags + 1);
    }
    check.that(total == bags, "offsets has ", bags + 1,
               " values; expected the sum of batch_sizes, and one more");
}

Segments check_bags(const Check& check, Features features, ConstIndices ids, ConstIndices offsets,
                    const ConstMatrix& batch_sizes, bool is_pooled) {
    const std::array<Index, 2> all{0, ids.size};
    if (!is_pooled && offsets.size == 0 && features.count == 1) offsets = all;
    check.that(features.count >= 1 && features.count <= INT32_MAX && features.tables != nullptr,
               "there are ", features.count, " features; expected at least one, each with a table");
    check.indices("ids", ids);
    check.that(
        offsets.size >= 1 && (is_given(batch_sizes) || (offsets.size - 1) % features.count == 0),
        "offsets has ", offsets.size, " values; expected ", features.count,
        " for each sample, and one more");
    if (is_given(batch_sizes)) {
        check.indices("offsets", offsets);
        check_batch_sizes(check, batch_sizes, features.count, offsets.size - 1);
    }
    return {check, offsets, ids.size, [&](Index position) {
                const Index feature = owner_of(greater(position - 1, 0), features.count,
                                               offsets.size - 1, batch_sizes);
                return table_name(features.tables[feature], feature);
            }};
}

Index count_parts(Features features, const ConstMatrix& batch_sizes) {
    return features.count * greater(batch_sizes.cols, 1);
}

}  // namespace

Batch::Batch(const Check& check, Features features, ConstIndices ids, ConstIndices offsets,
             const ConstMatrix& batch_sizes, const BatchRows& rows)
    : bags_(check_bags(check, features, ids, offsets, batch_sizes, rows.is_pooled)),
      memory_(count_parts(features, batch_sizes) * Index{sizeof(Part)}),
      parts_(memory_.as<Part>(), static_cast<std::size_t>(count_parts(features, batch_sizes))) {
    const bool is_variable = is_given(batch_sizes);
    const Index samples = bags_.count() / features.count;
    Part* part = parts_.data();
    for (Index feature = 0, bag = 0; feature < features.count; ++feature) {
        const RowPlan plan = check_table(check, features.tables[feature], feature);
        for (Index rank = 0; rank < greater(batch_sizes.cols, 1); ++rank) {
            const Index count = is_variable ? size_at(batch_sizes, feature, rank) : samples;
            new (part++) Part{feature,
                              plan,
                              bag,
                              count,
                              bags_.start(bag),
                              bags_.start(bag + count) - bags_.start(bag)};
            bag += count;
        }
    }
    place_rows(check, features.count, is_variable, rows);
}

void Batch::refuse_ids(const Check& check, const TableView* tables, ConstIndices ids,
                       bool allow_pruned) const {
    for (const Part& part : parts_) {
        check_ids(check, tables[part.feature], part.feature, allow_pruned, ids, part.first_id,
                  part.first_id + part.ids);
    }
    check.refuse("the ids changed during the call; expected them to stay as they are");
}

void Batch::place_rows(const Check& check, Index features, bool is_flat, const BatchRows& rows) {
    const ConstMatrix& whole = rows.matrix;
    check.input(rows.name, whole);
    check.floats(rows.name, whole.dtype);
    Index size = 0;
    for (const Part& part : parts_) {
        check.that(rows.is_pooled || part.plan.width == whole.cols, rows.name, " has ", whole.cols,
                   " columns; expected ", part.plan.width, ", the width of every table");
        size += part.plan.width * (is_flat ? part.bags : 1);
    }
    if (rows.is_pooled) {
        check.shape(rows.name, whole, is_flat ? 1 : parts_[0].bags, size);
    } else {
        check.shape(rows.name, whole, bags_.total(), whole.cols);
    }

    const Index ranks = is_flat ? std::ssize(parts_) / features : 1;
    for (Index rank = 0, column = 0; rank < ranks; ++rank) {
        for (Index feature = 0; feature < features; ++feature) {
            Part& part = parts_.data()[feature * ranks + rank];
            const Index width = part.plan.width;
            const Index height = rows.is_pooled ? part.bags : part.ids;
            part.rows = {nullptr,
                         whole.dtype,
                         height,
                         width,
                         rows.is_pooled && is_flat ? width * whole.col_stride : whole.row_stride,
                         whole.col_stride};
            if (height > 0)
                part.rows.data = rows.is_pooled ? whole.at(0, column) : whole.at(part.first_id, 0);
            column += width * (is_flat ? part.bags : 1);
        }
    }
}

}  // namespace pestle
