// One call's use of a device.
#pragma once

#include <vector>

#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "cuda/jobs.hpp"
#include "runtime/checks.hpp"

namespace pestle::cuda {

struct Grid {
    Index threads;           ///< How many could be busy. Kernels go round again if they get fewer.
    Index layers = 1;        ///< Each has so many threads.
    Index shared_bytes = 0;  ///< For each warp.
};

class Device;

/// Makes the device's context current while it lasts, and then gives back its temporary memory.
class Queue {
public:
    /// Throws for a bad value that an earlier kernel has met.
    explicit Queue(const Stream& stream);
    Queue(const Queue&) = delete;
    Queue& operator=(const Queue&) = delete;
    ~Queue();

    [[nodiscard]] const Stream& stream() const { return stream_; }
    [[nodiscard]] int capability() const;
    [[nodiscard]] Faults faults() const;
    /// The same with a `has_any` of its own.
    Faults watch_faults();
    [[nodiscard]] bool is_capturing() const;

    template <class T>
    T* allocate(Index count) {
        return static_cast<T*>(allocate_bytes(count * Index{sizeof(T)}));
    }

    Matrix allocate(DType dtype, Index rows, Index columns) {
        return {allocate_bytes(rows * columns * size_of(dtype)), dtype, rows, columns};
    }
    /// Aligned as cuBLASLt and cuFFT want their workspaces.
    void* allocate_workspace(Index bytes);

    /// Returns a copy on the device. It travels as the arguments of kernels, which a graph keeps.
    template <class T>
    const T* upload(const std::vector<T>& values) {
        static_assert(sizeof(T) % sizeof(Index) == 0);
        return static_cast<const T*>(
            upload_words(values.data(), std::ssize(values) * Index{sizeof(T) / sizeof(Index)}));
    }

    template <class Job>
    void launch(const Job& job, const Grid& grid, int variant = 0) const {
        static_assert(sizeof job <= 4096, "the limit on a kernel's arguments");
        if (grid.threads > 0 && grid.layers > 0)
            launch_function(built_in({Job::kName, Job::kHeader, variant, Job::kBlocks}), &job,
                            grid);
    }

    /// Returns a kernel of a binary, which stays loaded.
    [[nodiscard]] void* load_function(const std::string& image, const char* name) const;
    void launch_function(void* function, const void* job, const Grid& grid) const;
    void clear(void* memory, Index bytes) const;

private:
    void* allocate_bytes(Index bytes);
    const void* upload_words(const void* words, Index count);
    [[nodiscard]] void* built_in(const KernelName& name) const;

    const Driver& api_ = driver();
    Stream stream_;
    Device& device_;
    std::vector<void*> borrowed_;
};

/// For a matrix that has been checked.
FloatRows float_rows(const ConstMatrix& matrix);
/// Checks a matrix of float32, float16 or bfloat16 for a kernel.
FloatRows float_rows(const Check& check, const char* name, const ConstMatrix& matrix);
Integers integers(const Check& check, const char* name, ConstIndices indices);
/// Its columns are consecutive and its elements aligned.
void check_placement(const Check& check, const char* name, const ConstMatrix& matrix);

}  // namespace pestle::cuda
