/* The C interface. Each function means what its namesake in the C++ headers does.
 *
 * No exception leaves it. A function that can fail returns a status, and then pestle_last_error()
 * names the cause. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "pestle/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t pestle_status;
enum { PESTLE_OK, PESTLE_INVALID_ARGUMENT, PESTLE_OUT_OF_MEMORY, PESTLE_INTERNAL_ERROR };

/* The message of the calling thread's latest failure. It lasts until the next one. */
PESTLE_EXPORT const char* pestle_last_error(void);

/* ---- Instruction sets and threads ---- */

PESTLE_EXPORT const char* pestle_version(void);
/* Writes at most `size` bytes, the terminator included. */
PESTLE_EXPORT pestle_status pestle_cpu_name(char* name, size_t size);
PESTLE_EXPORT pestle_status pestle_isa(const char** name);
PESTLE_EXPORT pestle_status pestle_set_isa(const char* name);
PESTLE_EXPORT pestle_status pestle_num_threads(int* count);
PESTLE_EXPORT pestle_status pestle_set_num_threads(int count);

typedef void (*pestle_work)(void* job, int worker);

/* A host's threads. Wherever one is taken, NULL means Pestle's own pool. */
typedef struct pestle_executor {
    /* Calls work(job, w) once for each w in [0, workers), in any order and on any threads, and
     * returns when all have ended. */
    void (*run)(void* context, int workers, pestle_work work, void* job);
    void* context;
    int concurrency;    /* The most workers that are worth asking for. */
    double overhead_ns; /* Roughly what `run` costs with nothing to do. */
} pestle_executor;

/* Runs everything on the calling thread. */
PESTLE_EXPORT const pestle_executor* pestle_serial_executor(void);

/* ---- Matrices ---- */

typedef int32_t pestle_dtype;
enum {
    PESTLE_FLOAT32,
    PESTLE_FLOAT64,
    PESTLE_FLOAT16,
    PESTLE_BFLOAT16,
    PESTLE_FLOAT8_E4M3FN,
    PESTLE_FLOAT8_E5M2,
    PESTLE_UINT8,
    PESTLE_INT8,
    PESTLE_INT32
};

/* A matrix in the caller's memory. Strides count elements. Only outputs are written to. */
typedef struct pestle_matrix {
    const void* data;
    pestle_dtype dtype;
    int64_t rows;
    int64_t cols;
    int64_t row_stride;
    int64_t col_stride;
} pestle_matrix;

static inline pestle_matrix pestle_dense(const void* data, pestle_dtype dtype, int64_t rows,
                                         int64_t cols) {
    const pestle_matrix matrix = {data, dtype, rows, cols, cols, 1};
    return matrix;
}

static inline pestle_matrix pestle_transposed(pestle_matrix m) {
    const pestle_matrix matrix = {m.data, m.dtype, m.cols, m.rows, m.col_stride, m.row_stride};
    return matrix;
}

/* ---- Quantization: real = scale * (code - zero_point) ---- */

typedef struct pestle_params {
    float scale;
    int32_t zero_point;
} pestle_params;

/* A scale and a zero point for each block of a matrix, row by row. A block size of 0 means the
 * whole axis, and NULL zero points mean zeros. */
typedef struct pestle_quantization {
    const float* scales;
    const int32_t* zero_points;
    int64_t block_rows;
    int64_t block_cols;
} pestle_quantization;

enum { PESTLE_SYMMETRIC = 1, PESTLE_POWER_OF_TWO = 2 };

PESTLE_EXPORT pestle_status pestle_choose_params(float low, float high, pestle_dtype codes,
                                                 uint32_t flags, pestle_params* params);
PESTLE_EXPORT pestle_status pestle_min_max(pestle_matrix x, int64_t block_rows, int64_t block_cols,
                                           float* lows, float* highs,
                                           const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_quantize(pestle_matrix x, pestle_quantization quantization,
                                            pestle_matrix codes, const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_dequantize(pestle_matrix codes, pestle_quantization quantization,
                                              pestle_matrix x, const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_requantize(pestle_matrix codes, pestle_quantization from,
                                              pestle_params to, pestle_matrix out,
                                              const pestle_executor* executor);
/* With a transposed view, this also transposes. */
PESTLE_EXPORT pestle_status pestle_convert(pestle_matrix source, pestle_matrix target,
                                           const pestle_executor* executor);

/* ---- Exact 8-bit products ---- */

/* All zeros is one product with no zero points. */
typedef struct pestle_matmul_options {
    int32_t a_zero_point;
    int32_t b_zero_point;
    const int32_t* a_zero_points; /* If set, one for each row of a. */
    const int32_t* b_zero_points; /* If set, one for each column of b. */
    int64_t batch_count;          /* 0 means 1. */
    int64_t a_batch_stride;
    int64_t b_batch_stride;
    int64_t c_batch_stride;
} pestle_matmul_options;

/* `options` may be NULL. */
PESTLE_EXPORT pestle_status pestle_matmul_int8(pestle_matrix a, pestle_matrix b, pestle_matrix c,
                                               const pestle_matmul_options* options,
                                               const pestle_executor* executor);

/* ---- Linear layers: y = activation(x * weight^T + bias + residual) ---- */

typedef int32_t pestle_format;
enum { PESTLE_FORMAT_FLOAT32, PESTLE_FORMAT_FLOAT16, PESTLE_FORMAT_BFLOAT16, PESTLE_FORMAT_INT8 };

typedef int32_t pestle_activation;
enum { PESTLE_NO_ACTIVATION, PESTLE_RELU, PESTLE_GELU, PESTLE_GELU_TANH, PESTLE_SILU };

/* weight[n, k] = scales[n] * (codes[n, k] - zero_points[n]) * input_scales[k] + shares[n] *
 * common[k] A NULL pointer leaves its term out. */
typedef struct pestle_code_params {
    const float* scales;
    const int32_t* zero_points;
    const float* input_scales;
    const float* shares;
    const float* common;
} pestle_code_params;

/* Any number of threads may run one layer at once. */
typedef struct pestle_linear pestle_linear;

/* `weight` and `codes` are N x K; for K x N data, pass pestle_transposed(). `bias` is NULL or has N
 * values. The layer keeps copies of everything. On failure, *layer is NULL. */
PESTLE_EXPORT pestle_status pestle_linear_create(pestle_matrix weight, const float* bias,
                                                 pestle_format format, pestle_activation activation,
                                                 const pestle_executor* executor,
                                                 pestle_linear** layer);
PESTLE_EXPORT pestle_status pestle_linear_from_codes(pestle_matrix codes, pestle_code_params params,
                                                     const float* bias,
                                                     pestle_activation activation,
                                                     const pestle_executor* executor,
                                                     pestle_linear** layer);
/* Accepts NULL. */
PESTLE_EXPORT void pestle_linear_destroy(pestle_linear* layer);

/* All zeros adds nothing to the layer. */
typedef struct pestle_linear_options {
    pestle_matrix bias;     /* 1 x N; replaces the layer's. For 8-bit x it may be int32. */
    pestle_matrix residual; /* M x N; may be y itself. */
    pestle_params input;    /* Needed for 8-bit x. */
    pestle_params output;   /* Needed for 8-bit y. */
} pestle_linear_options;

/* x is M x K and y is M x N. `options` may be NULL for float x and y. */
PESTLE_EXPORT pestle_status pestle_linear_run(const pestle_linear* layer, pestle_matrix x,
                                              pestle_matrix y, const pestle_linear_options* options,
                                              const pestle_executor* executor);

typedef struct pestle_linear_info {
    int64_t outputs;
    int64_t inputs;
    pestle_format format;
    pestle_code_params params; /* These point into the layer. */
} pestle_linear_info;

PESTLE_EXPORT pestle_status pestle_linear_describe(const pestle_linear* layer,
                                                   pestle_linear_info* info);
/* Write the N x K stored values in the format's own type, or the real weights in any float type. */
PESTLE_EXPORT pestle_status pestle_linear_unpack(const pestle_linear* layer, pestle_matrix values);
PESTLE_EXPORT pestle_status pestle_linear_dequantize(const pestle_linear* layer,
                                                     pestle_matrix weight);

#ifdef __cplusplus
}
#endif
