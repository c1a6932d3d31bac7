#include "embedding/batch.hpp"

#include <algorithm>
#include <array>

namespace pestle {
namespace {

Index size_at(const ConstMatrix& batch_sizes, Index feature, Index rank) {
    return ConstIndices(batch_sizes.at(feature, rank), batch_sizes.dtype, 1)[0];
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

/// Without offsets, the one feature of a plain lookup has one bag.
bool lacks_offsets(Features features, ConstIndices offsets, bool is_pooled) {
    return !is_pooled && offsets.size == 0 && features.count == 1;
}

/// Returns the number of parts.
Index check_counts(const Check& check, Features features, ConstIndices ids, ConstIndices offsets,
                   const ConstMatrix& batch_sizes, bool is_pooled) {
    check.that(features.count >= 1 && features.count <= INT32_MAX && features.tables != nullptr,
               "there are ", features.count, " features; expected at least one, each with a table");
    check.indices("ids", ids);
    const Index size = lacks_offsets(features, offsets, is_pooled) ? 2 : offsets.size;
    check.that(size >= 1 && (is_given(batch_sizes) || (size - 1) % features.count == 0),
               "offsets has ", size, " values; expected ", features.count,
               " for each sample, and one more");
    if (!is_given(batch_sizes)) return features.count;
    if (offsets.size != 0) check.indices("offsets", offsets);
    check_batch_sizes(check, batch_sizes, features.count, size - 1);
    return features.count * batch_sizes.cols;
}

Segments check_bags(const Check& check, Features features, Index ids, ConstIndices offsets,
                    std::span<const Batch::Part> parts) {
    const std::array<Index, 2> all{0, ids};
    return {check, offsets.size != 0 ? offsets : ConstIndices(all), ids, [&](Index position) {
                const Index feature =
                    std::find_if(parts.begin(), parts.end() - 1, [&](const Batch::Part& part) {
                        return greater(position - 1, 0) < part.first_bag + part.bags;
                    })->feature;
                return table_name(features.tables[feature], feature);
            }};
}

}  // namespace

BatchShape::BatchShape(const Check& check, Features features, ConstIndices ids,
                       ConstIndices offsets, const ConstMatrix& batch_sizes, const BatchRows& rows)
    : memory_(check_counts(check, features, ids, offsets, batch_sizes, rows.is_pooled) *
              Index{sizeof(Part)}),
      parts_(memory_.as<Part>(),
             static_cast<std::size_t>(features.count * greater(batch_sizes.cols, 1))) {
    const bool is_variable = is_given(batch_sizes);
    const Index samples = offsets.size == 0 ? 1 : (offsets.size - 1) / features.count;
    Part* part = parts_.data();
    for (Index feature = 0, bag = 0; feature < features.count; ++feature) {
        const RowPlan plan = check_table(check, features.tables[feature], feature);
        for (Index rank = 0; rank < greater(batch_sizes.cols, 1); ++rank) {
            const Index count = is_variable ? size_at(batch_sizes, feature, rank) : samples;
            new (part++) Part{feature, plan, bag, count};
            bag += count;
        }
    }
    place_rows(check, features.count, ids.size, is_variable, rows);
}

Batch::Batch(const Check& check, Features features, ConstIndices ids, ConstIndices offsets,
             const ConstMatrix& batch_sizes, const BatchRows& rows)
    : BatchShape(check, features, ids, offsets, batch_sizes, rows),
      bags_(check_bags(check, features, ids.size, offsets, parts())) {
    for (Part& part : own_parts()) {
        part.first_id = bags_.start(part.first_bag);
        part.ids = bags_.start(part.first_bag + part.bags) - part.first_id;
        if (!rows.is_pooled)
            part.rows =
                part.rows.block(part.ids > 0 ? part.first_id : 0, 0, part.ids, part.plan.width);
    }
}

void check_lookup_weights(const Check& check, const LookupOptions& options, Index features,
                          Index ids) {
    const ConstMatrix& weights = options.weights;
    if (!is_given(weights)) return;
    check.input("weights", weights);
    check.floats("weights", weights.dtype);
    check.that(options.pooling != Pooling::max,
               "the mode is max; expected sum or mean with weights");
    if (!options.positional) return check.shape("weights", weights, 1, ids);
    check.that(weights.rows == 1 || weights.rows == features, "the positional weights have ",
               weights.rows, " rows; expected one or ", features);
}

void Batch::refuse_ids(const Check& check, const TableView* tables, ConstIndices ids,
                       bool allow_pruned) const {
    for (const Part& part : parts()) {
        check_ids(check, tables[part.feature], part.feature, allow_pruned, ids, part.first_id,
                  part.first_id + part.ids);
    }
    check.refuse("the ids changed during the call; expected them to stay as they are");
}

void BatchShape::place_rows(const Check& check, Index features, Index ids, bool is_flat,
                            const BatchRows& rows) {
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
        check.shape(rows.name, whole, ids, whole.cols);
    }

    const Index ranks = is_flat ? std::ssize(parts_) / features : 1;
    for (Index rank = 0, column = 0; rank < ranks; ++rank) {
        for (Index feature = 0; feature < features; ++feature) {
            Part& part = parts_.data()[feature * ranks + rank];
            const Index width = part.plan.width;
            const Index height = rows.is_pooled ? part.bags : ids;
            part.rows = {nullptr,
                         whole.dtype,
                         height,
                         width,
                         rows.is_pooled && is_flat ? width * whole.col_stride : whole.row_stride,
                         whole.col_stride};
            if (height > 0) part.rows.data = whole.at(0, rows.is_pooled ? column : 0);
            column += width * (is_flat ? part.bags : 1);
        }
    }
}

}  // namespace pestle
