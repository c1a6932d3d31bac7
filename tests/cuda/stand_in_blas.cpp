// A cuBLASLt for host memory, which refuses what its manual does. Matrices are column-major.
#include <cmath>
#include <cstdint>
#include <cstring>

namespace {

using Index = std::int64_t;

constexpr int kInvalidValue = 7;
constexpr int kNotSupported = 15;
constexpr std::size_t kWorkspace = 512;
enum Type : std::uint8_t {
    kFloat32 = 0,
    kFloat16 = 2,
    kInt8 = 3,
    kInt32 = 10,
    kBFloat16 = 14,
    kFloat8 = 28
};

struct Product {
    int compute_type;
    int scale_type;
    int transposes[2];
};

struct Layout {
    int type;
    Index rows;
    Index columns;
    Index stride;

    [[nodiscard]] Index size() const {
        return type == kInt8 || type == kFloat8 ? 1 : type == kFloat16 || type == kBFloat16 ? 2 : 4;
    }
};

/// The algorithm that is chosen is this too.
struct Preference {
    std::uint32_t alignments[4] = {256, 256, 256, 256};
};

double decode(unsigned bits, int exponent_bits, int mantissa_bits) {
    const int exponent = static_cast<int>(bits >> mantissa_bits) & ((1 << exponent_bits) - 1);
    const double mantissa =
        (bits & ((1U << mantissa_bits) - 1)) + (exponent != 0 ? 1U << mantissa_bits : 0);
    const double value = std::ldexp(
        mantissa, (exponent != 0 ? exponent : 1) - (1 << (exponent_bits - 1)) + 1 - mantissa_bits);
    return (bits >> (exponent_bits + mantissa_bits)) != 0 ? -value : value;
}

double read(const void* matrix, const Layout& layout, Index row, Index column) {
    const void* at =
        static_cast<const char*>(matrix) + (column * layout.stride + row) * layout.size();
    switch (layout.type) {
        case kFloat16: return decode(*static_cast<const std::uint16_t*>(at), 5, 10);
        case kBFloat16: return decode(*static_cast<const std::uint16_t*>(at), 8, 7);
        case kFloat8: return decode(*static_cast<const std::uint8_t*>(at), 4, 3);
        case kInt8: return *static_cast<const std::int8_t*>(at);
        case kInt32: return *static_cast<const std::int32_t*>(at);
        default: return *static_cast<const float*>(at);
    }
}

bool is_aligned(const void* address, std::uintptr_t bytes) {
    return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// clang-format off
int cublasLtCreate(void** handle) { static int one; *handle = &one; return 0; }
const char* cublasLtGetStatusString(int /*status*/) { return "misuse of the stand-in"; }
int cublasLtMatmulDescCreate(void** product, int compute_type, int scale_type) { *product = new Product{compute_type, scale_type}; return 0; }
int cublasLtMatmulDescDestroy(void* product) { delete static_cast<Product*>(product); return 0; }
int cublasLtMatrixLayoutDestroy(void* layout) { delete static_cast<Layout*>(layout); return 0; }
int cublasLtMatmulPreferenceCreate(void** preference) { *preference = new Preference; return 0; }
int cublasLtMatmulPreferenceDestroy(void* preference) { delete static_cast<Preference*>(preference); return 0; }
// clang-format on

int cublasLtMatrixLayoutCreate(void** layout, int type, Index rows, Index columns, Index stride) {
    if (rows < 1 || columns < 1 || stride < rows) return kInvalidValue;
    *layout = new Layout{type, rows, columns, stride};
    return 0;
}

int cublasLtMatmulDescSetAttribute(void* product, int name, const void* value, std::size_t bytes) {
    if ((name != 3 && name != 4) || bytes != 4) return kInvalidValue;
    std::memcpy(static_cast<Product*>(product)->transposes + name - 3, value, bytes);
    return 0;
}

int cublasLtMatmulPreferenceSetAttribute(void* preference, int name, const void* value,
                                         std::size_t bytes) {
    if (name == 1) return bytes == 8 ? 0 : kInvalidValue;
    if (name < 5 || name > 8 || bytes != 4) return kInvalidValue;
    std::memcpy(static_cast<Preference*>(preference)->alignments + name - 5, value, bytes);
    return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* /*product*/, void* /*a*/, void* /*b*/,
                                   void* /*c*/, void* /*d*/, void* preference, int /*most*/,
                                   void* choice, int* count) {
    std::memset(choice, 0, 96);
    std::memcpy(choice, preference, sizeof(Preference));
    std::memcpy(static_cast<char*>(choice) + 64, &kWorkspace, sizeof kWorkspace);
    *count = 1;
    return 0;
}

int cublasLtMatmul(void* /*handle*/, void* given, const void* alpha, const void* a, void* of_a,
                   const void* b, void* of_b, const void* beta, const void* c, void* of_c, void* d,
                   void* /*of_d*/, const void* algorithm, void* workspace,
                   std::size_t workspace_bytes, void* /*stream*/) {
    const auto& [compute_type, scale_type, transposes] = *static_cast<Product*>(given);
    const auto& left = *static_cast<Layout*>(of_a);
    const auto& right = *static_cast<Layout*>(of_b);
    const auto& out = *static_cast<Layout*>(of_c);
    const auto& alignments = static_cast<const Preference*>(algorithm)->alignments;
    const Index depth = transposes[0] != 0 ? left.rows : left.columns;
    if (left.type != right.type || scale_type != out.type ||
        (compute_type == 72) != (left.type == kInt8) ||
        out.type != (left.type == kInt8 ? kInt32 : kFloat32) || workspace_bytes < kWorkspace ||
        !is_aligned(workspace, 256) || !is_aligned(a, alignments[0]) ||
        !is_aligned(b, alignments[1]) || !is_aligned(d, alignments[3]) ||
        left.rows * left.columns != out.rows * depth ||
        right.rows * right.columns != out.columns * depth)
        return kInvalidValue;
    if (left.size() == 1 &&
        (transposes[0] != 1 || transposes[1] != 0 || !is_aligned(a, 16) || !is_aligned(b, 16) ||
         (left.stride | right.stride | depth | out.rows | 4 * out.stride) % 16 != 0))
        return kNotSupported;
    std::memset(workspace, 0, kWorkspace);
    const double old_share = read(beta, out, 0, 0);
    for (Index j = 0; j < out.columns; ++j) {
        for (Index i = 0; i < out.rows; ++i) {
            double sum = 0;
            for (Index k = 0; k < depth; ++k)
                sum += (transposes[0] != 0 ? read(a, left, k, i) : read(a, left, i, k)) *
                       (transposes[1] != 0 ? read(b, right, j, k) : read(b, right, k, j));
            sum = read(alpha, out, 0, 0) * sum +
                  (old_share != 0 ? old_share * read(c, out, i, j) : 0);
            if (out.type == kInt32)
                static_cast<std::int32_t*>(d)[j * out.stride + i] = static_cast<std::int32_t>(sum);
            if (out.type != kInt32)
                static_cast<float*>(d)[j * out.stride + i] = static_cast<float>(sum);
        }
    }
    return 0;
}
}
#pragma GCC visibility pop
