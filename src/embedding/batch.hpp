// The checked ids and offsets of a call, and which rows of its output belong to which of them.
#pragma once

#include <span>

#include "embedding/table_ids.hpp"
#include "jagged/segments.hpp"

namespace pestle {

/// A matrix with a row for each sample or id: a lookup's output, or that output's gradient.
struct BatchRows {
    const char* name;
    ConstMatrix matrix;
    bool is_pooled;
};

class Batch {
public:
    /// The bags of one feature, or with variable batch sizes those of one feature and rank.
    struct Part {
        Index feature;
        RowPlan plan;
        Index first_bag;
        Index bags;
        Index first_id;
        Index ids;
        ConstMatrix rows;  ///< One for each of the bags, or if unpooled of the ids.
    };

    /// Checks everything but the ids' values. The arguments are those of `lookup_bags`.
    Batch(const Check& check, Features features, ConstIndices ids, ConstIndices offsets,
          const ConstMatrix& batch_sizes, const BatchRows& rows);

    [[nodiscard]] const Segments& bags() const { return bags_; }
    [[nodiscard]] std::span<const Part> parts() const { return parts_; }

    /// Throws for the first id that is an error.
    [[noreturn]] void refuse_ids(const Check& check, const TableView* tables, ConstIndices ids,
                                 bool allow_pruned) const;

private:
    void place_rows(const Check& check, Index features, bool is_flat, const BatchRows& rows);

    Segments bags_;
    Scratch memory_;
    std::span<Part> parts_;
};

}  // namespace pestle
