// Operations on NVIDIA GPUs. Each means what its namesake outside this namespace does.
//
// Arrays are in device memory, with consecutive columns and each element aligned to its size.
// Floats are float32, float16 or bfloat16. The structs that describe them, `batch_sizes` and the
// features' tables are on the host, and executors are not used.
//
// A call queues its kernels on a stream and returns. Shapes and types are checked at once. A kernel
// that meets a bad value stays within its arrays, leaves its output unspecified and changes no
// table. The first call on that device after the kernel has ended throws std::invalid_argument for
// it, and does nothing else. A missing library or a failure of the driver throws
// std::runtime_error.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pestle/audio.hpp"
#include "pestle/embedding.hpp"
#include "pestle/export.h"
#include "pestle/jagged.hpp"
#include "pestle/linear.hpp"
#include "pestle/recurrent.hpp"
#include "pestle/training.hpp"

namespace pestle::cuda {

/// A host's source of temporary device memory.
class Allocator {
public:
    virtual ~Allocator() = default;

    /// Returns memory that is aligned to 16 bytes, for the kernels of the current call.
    virtual void* allocate(std::int64_t bytes) = 0;
};

/// Where a call runs, in the device's primary context, which is the CUDA runtime's.
struct Stream {
    void* handle = nullptr;  ///< A cudaStream_t or CUstream.
    int device = 0;
    Allocator* allocator = nullptr;  ///< Null for the driver's stream-ordered pool.
};

struct Component {
    std::string name;
    bool is_available = false;
    std::string detail;  ///< What was found, or else what was looked for and how to install it.
};

/// Loads the driver, NVRTC, cuBLASLt and cuFFT if it can, and describes them and each device.
PESTLE_EXPORT std::vector<Component> components();

/// Adds a place, given in UTF-8, to look for libraries after the toolkit that CUDA_HOME or
/// CUDA_PATH names.
PESTLE_EXPORT void add_library_folder(std::string_view folder);

/// Waits for the stream, and throws for a bad value that a kernel on its device has met.
PESTLE_EXPORT void check(const Stream& stream);

/// Compiles every kernel into the cache for a compute capability such as 90, which needs no GPU.
/// Returns the compiler's report on those that it did not find there.
PESTLE_EXPORT std::string compile_kernels(int capability);

PESTLE_EXPORT void encode_rows(const ConstMatrix& values, const RowSpec& spec, const Matrix& bytes,
                               const Stream& stream);
PESTLE_EXPORT void decode_rows(const ConstMatrix& bytes, const RowSpec& spec, const Matrix& values,
                               const Stream& stream);

PESTLE_EXPORT void lookup_bags(Features features, ConstIndices ids, ConstIndices offsets,
                               const Matrix& out, const LookupOptions& options,
                               const Stream& stream);
PESTLE_EXPORT void lookup_rows(Features features, ConstIndices ids, ConstIndices offsets,
                               const Matrix& out, const LookupOptions& options,
                               const Stream& stream);

inline constexpr std::int64_t kWidestTrainedRow = 6144;

PESTLE_EXPORT void start_pruning(const TrainingTable& table, const Stream& stream);
PESTLE_EXPORT void forward(TrainingTables tables, const TrainingBatch& batch, const Matrix& out,
                           const Stream& stream);

/// A step that a bad value cancels still counts in `options.steps`. A graph would repeat one step's
/// number, so capturing throws where that matters: for the kinds of Adam and LAMB, stochastic
/// rounding and pruning.
PESTLE_EXPORT void backward(TrainingTables tables, const TrainingBatch& batch,
                            const ConstMatrix& gradient, TrainingOptions& options,
                            const Matrix& weights_gradient, const Stream& stream);

PESTLE_EXPORT void cumsum(ConstIndices lengths, Indices sums, jagged::Prefix prefix,
                          const Stream& stream);

/// Picks runs of `batch` bags each, as `jagged::plan_permute` and `jagged::gather` do together.
/// `out` has exactly the rows that are picked.
PESTLE_EXPORT void permute(const ConstMatrix& values, ConstIndices lengths, std::int64_t batch,
                           ConstIndices order, const Matrix& out, Indices new_lengths,
                           const Stream& stream);

PESTLE_EXPORT void regroup(const ConstMatrix* inputs, std::int64_t input_count,
                           const jagged::Columns* blocks, std::int64_t block_count,
                           const Matrix* outputs, std::int64_t output_count, const Stream& stream);

/// The N x K weights of a linear layer, as the plain arrays that `PackedWeights` unpacks to.
struct Weights {
    /// Floats, float8_e4m3fn or int8; or uint8 codes with `groups`. Codes of 4 bits are two to a
    /// byte, with the first in the low half.
    ConstMatrix values{};
    CodeParams params{};
    GroupParams groups{};
};

/// Up to this many rows are multiplied in float, straight from the weights' codes.
inline constexpr std::int64_t kFewRows = 8;

/// `x` and `y` are floats. More than kFewRows rows are quantized to the weights' type if that is
/// int8, or is float8 on a card that has it. They then meet a padded copy of the weights, unless N,
/// K and the address of each row are multiples of 16.
PESTLE_EXPORT void linear(const ConstMatrix& x, const Weights& weights, const Matrix& y,
                          const LinearOptions& options, const Stream& stream);

/// Weights are live, and gradients of `x` and of weights are float32. `lengths` and `mask` are on
/// the device. `options.format` may also be float16, for TF32. A tape is for the device that wrote
/// it.
PESTLE_EXPORT void recurrent(const Recurrent& network, const ConstMatrix& x, const Matrix& y,
                             const RecurrentState<ConstMatrix>& first,
                             const RecurrentState<Matrix>& last, const RecurrentOptions& options,
                             const Stream& stream);
PESTLE_EXPORT void recurrent_backward(const Recurrent& network, const ConstMatrix& x,
                                      const ConstMatrix& y_gradient,
                                      const RecurrentState<ConstMatrix>& last_gradient,
                                      const RecurrentGradients& gradients,
                                      const RecurrentOptions& options, const Stream& stream);

/// Tensors are float32 or float64, with any strides. Samples and windows have the type of spectra.
PESTLE_EXPORT void transform(const fft::ConstTensor& x, const fft::Tensor& y,
                             const fft::Options& options, const Stream& stream);
PESTLE_EXPORT void stft(const ConstMatrix& samples, const audio::Framing& framing,
                        const fft::Tensor& spectra, const Stream& stream);
PESTLE_EXPORT void istft(const fft::ConstTensor& spectra, const audio::Framing& framing,
                         const Matrix& samples, const Stream& stream);
PESTLE_EXPORT void spectrogram(const ConstMatrix& samples, const audio::Framing& framing,
                               const audio::Features& features, const fft::Tensor& out,
                               const Stream& stream);

}  // namespace pestle::cuda
