// The list of the GPU's kernels.
#pragma once

#include "cuda/linear_jobs.hpp"
#include "cuda/recurrent_jobs.hpp"
#include "cuda/signal_jobs.hpp"

namespace pestle::cuda {

/// Calls `body` with a null pointer to each kind of job.
template <class Body>
void for_each_job(const Body& body) {
    [&]<class... Jobs>(rules::List<Jobs...> /*jobs*/) {
        (body(static_cast<const Jobs*>(nullptr)), ...);
    }(rules::List<UploadJob, ScanJob, SortJob, LookupJob, EncodeJob, GradientJob, UpdateJob,
                  PruneJob, PermuteJob, RegroupJob, CopyJob, FewRowsJob, ExpandJob, InputCodesJob,
                  FinishJob, CellJob, SpanJob, RearrangeJob, FramingJob, FeatureJob>{});
}

}  // namespace pestle::cuda
