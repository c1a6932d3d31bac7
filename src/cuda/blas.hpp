// Matrix products on cuBLASLt.
#pragma once

#include <array>
#include <map>
#include <memory>

#include "cuda/queue.hpp"
#include "pestle/weights.hpp"

namespace pestle::cuda {

/// Loads cuBLASLt at the first success, and returns its path. Otherwise throws with the cause.
std::string describe_blas();

/// The products of one call. Each shape is planned once.
class Multiplier {
public:
    /// Float32 factors may be rounded to the precision of `format`.
    explicit Multiplier(Queue& queue, Format format = Format::float32);
    Multiplier(const Multiplier&) = delete;
    Multiplier& operator=(const Multiplier&) = delete;
    ~Multiplier();

    /// c = a b, or c += a b. `a` and `b` have one type, and consecutive rows or columns. `c` has
    /// consecutive columns of int32 for int8 factors, and otherwise of float32. Factors of one
    /// byte run along K, and their addresses, strides, K and N are multiples of 16.
    void operator()(const ConstMatrix& a, const ConstMatrix& b, const Matrix& c, bool adds = false);

private:
    struct Operand;
    struct Plan;

    [[nodiscard]] std::unique_ptr<Plan> make_plan(const std::array<Operand, 3>& operands) const;

    Queue& queue_;
    Format format_;
    void* handle_ = nullptr;
    std::map<std::array<Operand, 3>, std::unique_ptr<Plan>> plans_;
    void* workspace_ = nullptr;
    std::size_t workspace_bytes_ = 0;
};

}  // namespace pestle::cuda
