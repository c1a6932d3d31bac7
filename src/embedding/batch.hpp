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

/// What can be known of a batch without reading its ids or offsets.
class BatchShape {
public:
    /// The bags of one feature, or with variable batch sizes those of one feature and rank.
    struct Part {
        Index feature;
        RowPlan plan;
        Index first_bag;
        Index bags;
        ConstMatrix rows;  ///< One for each of the bags, or if unpooled of the ids.
        Index first_id;    ///< Only a Batch has these, and narrows unpooled `rows` to them.
        Index ids;
    };

    /// The arguments are those of `lookup_bags`.
    BatchShape(const Check& check, Features features, ConstIndices ids, ConstIndices offsets,
               const ConstMatrix& batch_sizes, const BatchRows& rows);

    [[nodiscard]] std::span<const Part> parts() const { return parts_; }

protected:
    [[nodiscard]] std::span<Part> own_parts() { return parts_; }

private:
    void place_rows(const Check& check, Index features, Index ids, bool is_flat,
                    const BatchRows& rows);

    Scratch memory_;
    std::span<Part> parts_;
};

class Batch : public BatchShape {
public:
    /// Checks everything but the ids' values.
    Batch(const Check& check, Features features, ConstIndices ids, ConstIndices offsets,
          const ConstMatrix& batch_sizes, const BatchRows& rows);

    [[nodiscard]] const Segments& bags() const { return bags_; }

    /// Throws for the first id that is an error.
    [[noreturn]] void refuse_ids(const Check& check, const TableView* tables, ConstIndices ids,
                                 bool allow_pruned) const;

private:
    Segments bags_;
};

/// Checks all but the length of positional weights.
void check_lookup_weights(const Check& check, const LookupOptions& options, Index features,
                          Index ids);

}  // namespace pestle
