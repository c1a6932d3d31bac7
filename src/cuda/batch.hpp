// A batch of bags, as the GPU's kernels take it.
#pragma once

#include "cuda/queue.hpp"
#include "embedding/batch.hpp"

namespace pestle::cuda {

struct DeviceBatch {
    /// Checks all that the host can see. `numbers` has each feature's table, if that is not its
    /// position.
    DeviceBatch(const Check& check, Features features, ConstIndices ids, ConstIndices offsets,
                const LookupOptions& options, const BatchRows& rows,
                const Index* numbers = nullptr);

    /// Queues the lookups. `pooling` is that of the options.
    void look_up(const Queue& queue, Pooling pooling);

    Bags bags;
    std::vector<Part> parts;
    std::vector<RowCodec> codecs;  ///< Of each part.
};

}  // namespace pestle::cuda
