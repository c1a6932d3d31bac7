#include "cuda/blas.hpp"

#include "cuda/primitives.hpp"
#include "cuda/toolkit.hpp"
#include "runtime/guarded.hpp"

namespace pestle::cuda {
namespace {

/// cublasLtMatmulHeuristicResult_t.
struct Choice {
    std::uint64_t algorithm[8];
    std::size_t workspace_bytes;
    int rest[6];
};

struct Blas {
    static constexpr ToolkitPart kPart{"cuBLASLt",
                                       "nvidia-cublas",
                                       {"libcublasLt.so.13", "libcublasLt.so.12"},
                                       {"cublasLt64_13.dll", "cublasLt64_12.dll"}};

    bool bind(const Library& library) {
        return PESTLE_BIND(cublasLtCreate) && PESTLE_BIND(cublasLtGetStatusString) &&
               PESTLE_BIND(cublasLtMatmulDescCreate) &&
               PESTLE_BIND(cublasLtMatmulDescSetAttribute) &&
               PESTLE_BIND(cublasLtMatmulDescDestroy) && PESTLE_BIND(cublasLtMatrixLayoutCreate) &&
               PESTLE_BIND(cublasLtMatrixLayoutDestroy) &&
               PESTLE_BIND(cublasLtMatmulPreferenceCreate) &&
               PESTLE_BIND(cublasLtMatmulPreferenceSetAttribute) &&
               PESTLE_BIND(cublasLtMatmulPreferenceDestroy) &&
               PESTLE_BIND(cublasLtMatmulAlgoGetHeuristic) && PESTLE_BIND(cublasLtMatmul);
    }

    void expect(int status) const {
        constexpr int kOutOfMemory = 3;
        if (status == kOutOfMemory) throw std::bad_alloc();
        if (status != 0)
            throw std::runtime_error(std::string("cuBLASLt failed: ") +
                                     cublasLtGetStatusString(status));
    }

    int (*cublasLtCreate)(void** handle);
    const char* (*cublasLtGetStatusString)(int status);
    int (*cublasLtMatmulDescCreate)(void** product, int compute_type, int scale_type);
    int (*cublasLtMatmulDescSetAttribute)(void* product, int name, const void* value,
                                          std::size_t bytes);
    int (*cublasLtMatmulDescDestroy)(void* product);
    int (*cublasLtMatrixLayoutCreate)(void** layout, int type, Index rows, Index columns,
                                      Index stride);
    int (*cublasLtMatrixLayoutDestroy)(void* layout);
    int (*cublasLtMatmulPreferenceCreate)(void** preference);
    int (*cublasLtMatmulPreferenceSetAttribute)(void* preference, int name, const void* value,
                                                std::size_t bytes);
    int (*cublasLtMatmulPreferenceDestroy)(void* preference);
    int (*cublasLtMatmulAlgoGetHeuristic)(void* handle, void* product, void* a, void* b, void* c,
                                          void* d, void* preference, int most, void* choices,
                                          int* count);
    int (*cublasLtMatmul)(void* handle, void* product, const void* alpha, const void* a,
                          void* a_layout, const void* b, void* b_layout, const void* beta,
                          const void* c, void* c_layout, void* d, void* d_layout,
                          const void* algorithm, void* workspace, std::size_t workspace_bytes,
                          void* stream);

    std::string path;
};

// The numbers of attributes. Those of the next operands follow each first one.
constexpr int kFirstTransposes = 3;
constexpr int kMostWorkspace = 1;
constexpr int kFirstAlignment = 5;

/// cudaDataType.
int type_number(DType dtype) {
    switch (dtype) {
        case DType::float16: return 2;
        case DType::int8: return 3;
        case DType::int32: return 10;
        case DType::bfloat16: return 14;
        case DType::float8_e4m3fn: return 28;
        default: return 0;
    }
}

/// cublasComputeType_t. Float16's precision with float32's range is TF32.
int compute_number(DType factors, Format format) {
    if (factors == DType::int8) return 72;
    if (factors != DType::float32 || format == Format::float32) return 68;
    return format == Format::bfloat16 ? 75 : 77;
}

using Owned = std::unique_ptr<void, int (*)(void*)>;

template <class Create, class... Arguments>
Owned make(Create create, int (*destroy)(void*), Arguments... arguments) {
    void* object = nullptr;
    loaded<Blas>().expect(create(&object, arguments...));
    return {object, destroy};
}

struct Handles : std::map<int, void*> {};
Guarded<Handles> handles;

}  // namespace

/// A matrix as it lies in memory. cuBLASLt counts down columns, so it sees the transpose, and
/// computes c^T = b^T a^T.
struct Multiplier::Operand {
    explicit Operand(const ConstMatrix& matrix)
        : is_transposed((matrix.cols > 1 && matrix.col_stride != 1) ||
                                (matrix.rows > 1 && matrix.row_stride < matrix.cols)
                            ? 1
                            : 0),
          dtype(matrix.dtype) {
        const ConstMatrix stored = is_transposed != 0 ? matrix.transposed() : matrix;
        lines = stored.rows;
        length = stored.cols;
        stride = lines == 1 ? length : stored.row_stride;
        const Index bits =
            reinterpret_cast<std::intptr_t>(matrix.data) | stride * size_of(dtype) | 256;
        alignment = static_cast<std::uint32_t>(bits & -bits);
    }

    auto operator<=>(const Operand&) const = default;

    std::int32_t is_transposed;
    DType dtype;
    Index lines;
    Index length;
    Index stride;
    std::uint32_t alignment;
};

struct Multiplier::Plan {
    Owned product;
    std::vector<Owned> layouts;
    Choice choice;
};

std::string describe_blas() {
    return loaded<Blas>().path;
}

Multiplier::Multiplier(Queue& queue, Format format) : queue_(queue), format_(format) {
    const auto& api = loaded<Blas>();
    handles.with([&](Handles& all) {
        void*& handle = all[queue.stream().device];
        if (handle == nullptr) api.expect(api.cublasLtCreate(&handle));
        handle_ = handle;
    });
}

Multiplier::~Multiplier() = default;

std::unique_ptr<Multiplier::Plan> Multiplier::make_plan(
    const std::array<Operand, 3>& operands) const {
    const auto& api = loaded<Blas>();
    auto plan = std::make_unique<Plan>(
        Plan{make(api.cublasLtMatmulDescCreate, api.cublasLtMatmulDescDestroy,
                  compute_number(operands[0].dtype, format_), type_number(operands[2].dtype))});
    const Owned preference =
        make(api.cublasLtMatmulPreferenceCreate, api.cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](int name, auto value) {
        api.expect(
            api.cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof value));
    };
    prefer(kMostWorkspace, std::uint64_t{32} << 20);
    prefer(kFirstAlignment + 3, operands[2].alignment);
    for (int n = 0; const Operand& own : operands) {
        if (n < 2)
            api.expect(api.cublasLtMatmulDescSetAttribute(plan->product.get(), kFirstTransposes + n,
                                                          &own.is_transposed,
                                                          sizeof own.is_transposed));
        prefer(kFirstAlignment + n++, own.alignment);
        plan->layouts.push_back(make(api.cublasLtMatrixLayoutCreate,
                                     api.cublasLtMatrixLayoutDestroy, type_number(own.dtype),
                                     own.length, own.lines, own.stride));
    }
    int count = 0;
    const std::vector<Owned>& layouts = plan->layouts;
    api.expect(api.cublasLtMatmulAlgoGetHeuristic(
        handle_, plan->product.get(), layouts[0].get(), layouts[1].get(), layouts[2].get(),
        layouts[2].get(), preference.get(), 1, &plan->choice, &count));
    if (count == 0)
        throw std::runtime_error(std::string("cuBLASLt has no kernel for this product of ") +
                                 name_of(operands[0].dtype));
    return plan;
}

void Multiplier::operator()(const ConstMatrix& a, const ConstMatrix& b, const Matrix& c,
                            bool adds) {
    if (c.empty()) return;
    if (a.cols == 0) return copy(queue_, adds ? ConstMatrix(c) : ConstMatrix(), c);
    const std::array operands{Operand(b), Operand(a), Operand(c)};
    std::unique_ptr<Plan>& plan = plans_[operands];
    if (!plan) plan = make_plan(operands);
    if (plan->choice.workspace_bytes > workspace_bytes_) {
        workspace_ = queue_.allocate_workspace(static_cast<Index>(plan->choice.workspace_bytes));
        workspace_bytes_ = plan->choice.workspace_bytes;
    }
    static constexpr std::int32_t kZero = 0;  // Also as a float.
    static constexpr std::int32_t kIntegerOne = 1;
    static constexpr float kFloatOne = 1;
    const void* one = c.dtype == DType::int32 ? static_cast<const void*>(&kIntegerOne) : &kFloatOne;
    const std::vector<Owned>& layouts = plan->layouts;
    const auto& api = loaded<Blas>();
    api.expect(api.cublasLtMatmul(
        handle_, plan->product.get(), one, b.data, layouts[0].get(), a.data, layouts[1].get(),
        adds ? one : &kZero, c.data, layouts[2].get(), c.data, layouts[2].get(),
        plan->choice.algorithm, workspace_, workspace_bytes_, queue_.stream().handle));
}

}  // namespace pestle::cuda
