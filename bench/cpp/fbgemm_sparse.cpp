// FBGEMM's sparse products, for bench/sparse.py. They take and give transposed matrices.
#include <fbgemm/FbgemmSparse.h>

#include <chrono>
#include <vector>

namespace {

template <class Body>
double time_on_threads(int count, int threads, const Body& body) {
    const auto start = std::chrono::steady_clock::now();
    while (count-- > 0) {
#pragma omp parallel for num_threads(threads)
        for (int thread = 0; thread < threads; ++thread) body(thread);
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

extern "C" {

[[gnu::visibility("default")]] double time_sparse_floats(const int* starts, const int* positions,
                                                         const float* values, const float* x,
                                                         float* y, int outputs, int rows,
                                                         int threads, int count) {
    return time_on_threads(count, threads, [&](int thread) {
        const int first = outputs * thread / threads;
        fbgemm::SparseDenseMM(outputs * (thread + 1) / threads - first, rows, starts + first,
                              positions, values, x, rows, y + std::ptrdiff_t{first} * rows, rows);
    });
}

/// Its kernel runs on one thread whatever it is told, so each thread gets some of the outputs.
[[gnu::visibility("default")]] double time_sparse_codes(const std::int8_t* weight,
                                                        const std::uint8_t* x, std::uint8_t* y,
                                                        int outputs, int inputs, int rows,
                                                        int threads, int count) {
    const std::ptrdiff_t share = outputs / threads;
    std::vector<std::unique_ptr<fbgemm::BCSRMatrix<>>> parts;
    for (int thread = 0; thread < threads; ++thread)
        parts.emplace_back(std::make_unique<fbgemm::BCSRMatrix<>>(share, inputs))
            ->pack(weight + thread * share * inputs);
    std::vector<std::int32_t> sums(static_cast<std::size_t>(std::ptrdiff_t{outputs} * rows));
    const std::int32_t zero = 0;
    const float scale = 1e-3F;
    return time_on_threads(count, threads, [&](int thread) {
        const auto& part = parts.data()[thread];
        fbgemm::trRequantizationParams_t params{
            120, &zero, 128, 1, part->row_offsets.data(), nullptr, nullptr, &scale};
        fbgemm::fbgemmSparseDenseInt8MM<false, fbgemm::QuantizationGranularity::TENSOR>(
            rows, part, x, rows, sums.data() + thread * share * rows, y + thread * share * rows,
            rows, params);
    });
}
}
