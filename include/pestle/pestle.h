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
    PESTLE_INT32,
    PESTLE_INT64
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

/* Consecutive int32 or int64 values: ids, offsets or lengths. All zeros is an empty array. */
typedef struct pestle_indices {
    const void* data;
    pestle_dtype dtype;
    int64_t size;
} pestle_indices;

static inline pestle_indices pestle_int32s(const int32_t* data, int64_t size) {
    const pestle_indices indices = {data, PESTLE_INT32, size};
    return indices;
}

static inline pestle_indices pestle_int64s(const int64_t* data, int64_t size) {
    const pestle_indices indices = {data, PESTLE_INT64, size};
    return indices;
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
PESTLE_EXPORT pestle_status pestle_fake_quantize(pestle_matrix x, pestle_quantization quantization,
                                                 pestle_dtype codes, pestle_matrix y,
                                                 const pestle_executor* executor);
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

/* Sums and products wrap. */
PESTLE_EXPORT pestle_status pestle_matmul_int64(pestle_matrix a, pestle_matrix b, pestle_matrix c,
                                                const pestle_executor* executor);

/* ---- Linear layers: y = activation(x * weight^T + bias + residual) ---- */

typedef int32_t pestle_format;
enum {
    PESTLE_FORMAT_FLOAT32,
    PESTLE_FORMAT_FLOAT16,
    PESTLE_FORMAT_BFLOAT16,
    PESTLE_FORMAT_INT8,
    PESTLE_FORMAT_INT7,
    PESTLE_FORMAT_INT4,
    PESTLE_FORMAT_INT8_GROUPS
};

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

/* weight[n, k] = scales[n, k / size] * (codes[n, k] - zero_points[n, k / size]) */
typedef struct pestle_group_params {
    int bits;
    int64_t size;
    pestle_matrix scales;
    pestle_matrix zero_points; /* If all zeros, each is in the middle of the codes. */
} pestle_group_params;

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
PESTLE_EXPORT pestle_status pestle_linear_create_int4(pestle_matrix weight, const float* bias,
                                                      int64_t group_size, int has_zero_points,
                                                      pestle_activation activation,
                                                      const pestle_executor* executor,
                                                      pestle_linear** layer);
PESTLE_EXPORT pestle_status pestle_linear_from_groups(pestle_matrix codes,
                                                      pestle_group_params groups, const float* bias,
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
    int64_t group_size;        /* 0 for a format without groups. */
} pestle_linear_info;

PESTLE_EXPORT pestle_status pestle_linear_describe(const pestle_linear* layer,
                                                   pestle_linear_info* info);
/* Write the N x K stored values in the format's own type, or the real weights in any float type. */
PESTLE_EXPORT pestle_status pestle_linear_unpack(const pestle_linear* layer, pestle_matrix values);
PESTLE_EXPORT pestle_status pestle_linear_dequantize(const pestle_linear* layer,
                                                     pestle_matrix weight);

PESTLE_EXPORT pestle_status pestle_linear_unpack_groups(const pestle_linear* layer,
                                                        pestle_matrix scales,
                                                        pestle_matrix zero_points);

/* ---- Convolutions and sparse layers. conv.hpp and sparse.hpp say what the fields mean. ---- */

/* Depth, height and width. A size, stride or dilation of 0 means 1. */
typedef struct pestle_window {
    int64_t size[3];
    int64_t stride[3];
    int64_t dilation[3];
    int64_t padding_before[3];
    int64_t padding_after[3];
    int transposed;
} pestle_window;

typedef struct pestle_epilogue {
    pestle_params input;
    pestle_params output;
    pestle_matrix factors;
    pestle_matrix bias;
    pestle_matrix residual;
    pestle_params residual_params;
    pestle_activation activation;
    float ceiling; /* 0 for none. */
} pestle_epilogue;

typedef struct pestle_convolution pestle_convolution;
typedef struct pestle_sparse_linear pestle_sparse_linear;

/* Sizes are three numbers. `scales` is NULL for float weights. */
PESTLE_EXPORT pestle_status pestle_output_sizes(pestle_window window, const int64_t* input,
                                                int64_t* output);
PESTLE_EXPORT pestle_status pestle_convolution_create(pestle_matrix weight, const float* scales,
                                                      pestle_window window, int64_t groups,
                                                      pestle_convolution** layer);
PESTLE_EXPORT pestle_status pestle_convolution_run(const pestle_convolution* layer, pestle_matrix x,
                                                   const int64_t* sizes, pestle_matrix y,
                                                   const pestle_epilogue* epilogue,
                                                   const pestle_executor* executor);
PESTLE_EXPORT void pestle_convolution_destroy(pestle_convolution* layer);
PESTLE_EXPORT pestle_status pestle_max_pool(pestle_matrix x, const int64_t* sizes,
                                            pestle_window window, pestle_matrix y,
                                            const pestle_executor* executor);

PESTLE_EXPORT pestle_status pestle_sparse_linear_create(pestle_matrix weight, const float* scales,
                                                        pestle_format format,
                                                        pestle_sparse_linear** layer);
PESTLE_EXPORT pestle_status pestle_sparse_linear_run(const pestle_sparse_linear* layer,
                                                     pestle_matrix x, pestle_matrix y,
                                                     const pestle_epilogue* epilogue,
                                                     const pestle_executor* executor);
PESTLE_EXPORT void pestle_sparse_linear_destroy(pestle_sparse_linear* layer);

/* ---- Transformers. Each layer brings its weights and its bias, but not its activation. ---- */

typedef struct pestle_feed_forward_part {
    const pestle_linear* up;
    const pestle_linear* down;
    pestle_activation activation;
    const pestle_linear* gate; /* May be NULL. */
} pestle_feed_forward_part;

typedef struct pestle_attention {
    const pestle_linear* query; /* Gives all three if the key and the value are NULL. */
    const pestle_linear* output;
    int64_t heads;
    const pestle_linear* key;
    const pestle_linear* value;
    float scale; /* 0 means 1 / sqrt(the size of a head). */
} pestle_attention;

typedef int32_t pestle_norm_kind;
enum { PESTLE_LAYER_NORM, PESTLE_RMS_NORM };

typedef struct pestle_norm {
    pestle_matrix weight; /* Each is one row, or all zeros. */
    pestle_matrix bias;
    float epsilon;
    pestle_norm_kind kind;
} pestle_norm;

typedef struct pestle_block {
    pestle_attention attention;
    pestle_norm attention_norm;
    pestle_feed_forward_part feed_forward;
    pestle_norm feed_forward_norm;
    int norm_first;
} pestle_block;

/* All zeros is one sequence with no mask. */
typedef struct pestle_transformer_options {
    pestle_indices offsets;
    pestle_matrix mask;
    int causal;
} pestle_transformer_options;

/* `options` may be NULL. */
PESTLE_EXPORT pestle_status pestle_transformer(const pestle_block* blocks, int64_t count,
                                               pestle_matrix x, pestle_matrix y,
                                               const pestle_transformer_options* options,
                                               const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_feed_forward(pestle_feed_forward_part part, pestle_matrix x,
                                                pestle_matrix y, const pestle_executor* executor);

/* ---- Recurrent networks. recurrent.hpp has the shapes. What is all zeros is absent. ---- */

typedef int32_t pestle_cell;
enum { PESTLE_LSTM, PESTLE_GRU, PESTLE_RETURNN_LSTM };

typedef int32_t pestle_direction;
enum { PESTLE_FORWARD, PESTLE_BACKWARD, PESTLE_BOTH_DIRECTIONS };

/* One direction of one layer, or its gradients. */
typedef struct pestle_recurrent_layer {
    pestle_matrix input;
    pestle_matrix hidden;
    pestle_matrix input_bias;
    pestle_matrix hidden_bias;
    pestle_matrix projection;
    /* In place of the matrices, from pestle_pack_gates; the last from pestle_linear_create. */
    const pestle_linear* packed_input;
    const pestle_linear* packed_hidden;
    const pestle_linear* packed_projection;
} pestle_recurrent_layer;

typedef struct pestle_recurrent_network {
    const pestle_recurrent_layer* layers;
    int64_t count;
    pestle_cell cell;
    pestle_direction direction;
} pestle_recurrent_network;

typedef struct pestle_recurrent_state {
    pestle_matrix hidden;
    pestle_matrix cell;
} pestle_recurrent_state;

typedef struct pestle_recurrent_options {
    int64_t sequences;
    int batch_first;
    pestle_indices lengths;
    pestle_matrix mask;
    pestle_indices batch_sizes;
    double dropout;
    uint64_t seed;
    pestle_format format;
    float* tape;
} pestle_recurrent_options;

/* Free the result with pestle_linear_destroy. */
PESTLE_EXPORT pestle_status pestle_pack_gates(pestle_matrix weight, pestle_cell cell,
                                              pestle_format format, const pestle_executor* executor,
                                              pestle_linear** packed);
PESTLE_EXPORT pestle_status pestle_tape_size(pestle_recurrent_network network, int64_t rows,
                                             int64_t* floats);

/* The states may be NULL, and so may `options` for one sequence. */
PESTLE_EXPORT pestle_status pestle_recurrent(pestle_recurrent_network network, pestle_matrix x,
                                             pestle_matrix y, const pestle_recurrent_state* first,
                                             const pestle_recurrent_state* last,
                                             const pestle_recurrent_options* options,
                                             const pestle_executor* executor);

/* `layer_gradients` is NULL, or has an element for each of the network's. */
PESTLE_EXPORT pestle_status pestle_recurrent_backward(
    pestle_recurrent_network network, pestle_matrix x, pestle_matrix y_gradient,
    const pestle_recurrent_state* last_gradient, pestle_matrix x_gradient,
    const pestle_recurrent_state* first_gradient, const pestle_recurrent_layer* layer_gradients,
    const pestle_recurrent_options* options, const pestle_executor* executor);

/* ---- Fourier transforms and audio. fft.hpp and audio.hpp say what the fields mean. ---- */

typedef struct pestle_tensor {
    const void* data;
    pestle_dtype dtype;
    int is_complex;
    int64_t axes;
    const int64_t* shape;
    const int64_t* strides; /* NULL for a dense array. */
} pestle_tensor;

typedef int32_t pestle_fft_norm;
enum { PESTLE_NORM_BACKWARD, PESTLE_NORM_ORTHO, PESTLE_NORM_FORWARD };

typedef struct pestle_fft_options {
    const int64_t* axes;
    int64_t axis_count;
    int inverse;
    pestle_fft_norm norm;
    int64_t real_length;
} pestle_fft_options;

/* `options` may be NULL, for a forward transform along the last axis. */
PESTLE_EXPORT pestle_status pestle_fft(pestle_tensor x, pestle_tensor y,
                                       const pestle_fft_options* options,
                                       const pestle_executor* executor);

/* The names are "builtin" and "mkl". Choosing one that is not available fails, and says why. */
PESTLE_EXPORT const char* pestle_fft_backend(void);
PESTLE_EXPORT pestle_status pestle_fft_set_backend(const char* name);
PESTLE_EXPORT pestle_status pestle_fft_disable_backend(const char* name, int disabled);

typedef int32_t pestle_padding;
enum { PESTLE_PAD_REFLECT, PESTLE_PAD_ZEROS, PESTLE_PAD_NONE };

typedef struct pestle_framing {
    int64_t length;
    int64_t hop;
    pestle_matrix window;
    pestle_padding padding;
    int normalized;
} pestle_framing;

typedef struct pestle_audio_features {
    int magnitudes;
    pestle_matrix filters;
    float log_scale;
    float floor;
} pestle_audio_features;

typedef struct pestle_mel_options {
    double sample_rate;
    int64_t frame_length;
    double low;
    double high;
    int htk;
    int unit_peak;
} pestle_mel_options;

PESTLE_EXPORT pestle_status pestle_count_frames(pestle_framing framing, int64_t samples,
                                                int64_t* frames);
PESTLE_EXPORT pestle_status pestle_stft(pestle_matrix samples, pestle_framing framing,
                                        pestle_tensor spectra, const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_istft(pestle_tensor spectra, pestle_framing framing,
                                         pestle_matrix samples, const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_spectrogram(pestle_matrix samples, pestle_framing framing,
                                               pestle_audio_features features, pestle_tensor out,
                                               const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_mel_filters(pestle_mel_options options, pestle_matrix filters);

/* ---- Rows of embedding tables ---- */

typedef int32_t pestle_row_format;
enum {
    PESTLE_ROWS_FLOAT32,
    PESTLE_ROWS_FLOAT16,
    PESTLE_ROWS_BFLOAT16,
    PESTLE_ROWS_FLOAT8,
    PESTLE_ROWS_INT8,
    PESTLE_ROWS_INT4,
    PESTLE_ROWS_INT2
};

typedef int32_t pestle_row_layout;
enum { PESTLE_FUSED, PESTLE_FUSED_HALF, PESTLE_FUSED_CUDA, PESTLE_TABLE_BATCHED };

typedef struct pestle_row_spec {
    pestle_row_format format;
    int64_t width;
    pestle_row_layout layout;
    int32_t exponent_bits; /* These two are for float8. */
    int32_t exponent_bias;
} pestle_row_spec;

PESTLE_EXPORT pestle_status pestle_row_bytes(pestle_row_spec spec, int64_t* bytes);
PESTLE_EXPORT pestle_status pestle_choose_row_spec(pestle_matrix values, pestle_row_format format,
                                                   const pestle_executor* executor,
                                                   pestle_row_spec* spec);
PESTLE_EXPORT pestle_status pestle_encode_rows(pestle_matrix values, pestle_row_spec spec,
                                               pestle_matrix bytes,
                                               const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_decode_rows(pestle_matrix bytes, pestle_row_spec spec,
                                               pestle_matrix values,
                                               const pestle_executor* executor);

typedef int32_t pestle_mx4_rounding;
enum { PESTLE_MX4_EVEN, PESTLE_MX4_NEAREST, PESTLE_MX4_FLOOR, PESTLE_MX4_CEIL };

/* Each 32 values of a row, and any that are left, take 17 bytes. */
PESTLE_EXPORT pestle_status pestle_encode_mx4(pestle_matrix values, pestle_matrix bytes,
                                              pestle_mx4_rounding rounding,
                                              const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_decode_mx4(pestle_matrix bytes, pestle_matrix values,
                                              const pestle_executor* executor);

/* ---- Embedding tables ---- */

/* A table in any memory, such as a mapped file. All but the first two fields may be zero. */
typedef struct pestle_table_view {
    pestle_matrix bytes;
    pestle_row_spec spec;
    pestle_indices remap;
    const int64_t* padding_id;
    const char* name;
} pestle_table_view;

/* A table in memory of its own. */
typedef struct pestle_table pestle_table;

/* On failure, *table is NULL. */
PESTLE_EXPORT pestle_status pestle_table_create(pestle_matrix weights, pestle_row_spec spec,
                                                const pestle_executor* executor,
                                                pestle_table** table);
PESTLE_EXPORT pestle_status pestle_table_from_bytes(pestle_matrix bytes, pestle_row_spec spec,
                                                    const pestle_executor* executor,
                                                    pestle_table** table);
/* The view lasts as long as the table. */
PESTLE_EXPORT pestle_status pestle_table_describe(const pestle_table* table,
                                                  pestle_table_view* view);
/* Accepts NULL. */
PESTLE_EXPORT void pestle_table_destroy(pestle_table* table);

typedef int32_t pestle_pooling;
enum { PESTLE_SUM, PESTLE_MEAN, PESTLE_MAX };

/* All zeros is a plain sum. */
typedef struct pestle_lookup_options {
    pestle_pooling pooling;
    pestle_matrix weights;
    int positional;
    int allow_pruned;
    pestle_matrix batch_sizes;
} pestle_lookup_options;

/* There is a table for each of `features` features. `options` may be NULL. */
PESTLE_EXPORT pestle_status pestle_lookup_bags(const pestle_table_view* tables, int64_t features,
                                               pestle_indices ids, pestle_indices offsets,
                                               pestle_matrix out,
                                               const pestle_lookup_options* options,
                                               const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_lookup_rows(const pestle_table_view* tables, int64_t features,
                                               pestle_indices ids, pestle_indices offsets,
                                               pestle_matrix out,
                                               const pestle_lookup_options* options,
                                               const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_update_rows(const pestle_table_view* table, pestle_indices ids,
                                               pestle_matrix values,
                                               const pestle_executor* executor);

/* ---- Training tables ---- */

typedef int32_t pestle_optimizer;
enum {
    PESTLE_SGD,
    PESTLE_ADAGRAD,
    PESTLE_ROWWISE_ADAGRAD,
    PESTLE_ADAM,
    PESTLE_PARTIAL_ROWWISE_ADAM,
    PESTLE_LAMB,
    PESTLE_PARTIAL_ROWWISE_LAMB,
    PESTLE_LARS,
    PESTLE_NO_OPTIMIZER
};

typedef int32_t pestle_decay;
enum { PESTLE_USUAL_DECAY, PESTLE_L2_DECAY, PESTLE_DECOUPLED_DECAY };

/* Fields that a table has no use for are zero. */
typedef struct pestle_training_table {
    pestle_matrix weights;
    pestle_matrix states[2];
    pestle_indices addresses;
    float* utilities;
    const char* name;
} pestle_training_table;

/* All but the first two fields may be zero. */
typedef struct pestle_training_batch {
    pestle_indices ids;
    pestle_indices offsets;
    pestle_pooling pooling;
    int unpooled;
    pestle_matrix weights;
    pestle_matrix batch_sizes;
} pestle_training_batch;

typedef struct pestle_training_options {
    pestle_optimizer optimizer;
    double learning_rate;
    double epsilon;
    double beta1;
    double beta2;
    double trust;
    double weight_decay;
    pestle_decay decay;
    double max_gradient;
    double max_norm;
    int stochastic_rounding;
    uint64_t seed;
    int64_t prune_interval;
    int64_t steps;
} pestle_training_options;

PESTLE_EXPORT pestle_training_options pestle_default_training_options(void);
PESTLE_EXPORT pestle_status pestle_state_width(pestle_optimizer optimizer, int state, int64_t width,
                                               int64_t* columns);
PESTLE_EXPORT pestle_status pestle_start_pruning(const pestle_training_table* table);

/* `feature_tables` is all zeros for one feature on each table. `weights_gradient` may be NULL. */
PESTLE_EXPORT pestle_status pestle_forward(const pestle_training_table* tables, int64_t count,
                                           pestle_indices feature_tables,
                                           const pestle_training_batch* batch, pestle_matrix out,
                                           const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_backward(
    const pestle_training_table* tables, int64_t count, pestle_indices feature_tables,
    const pestle_training_batch* batch, pestle_matrix gradient, pestle_training_options* options,
    const pestle_matrix* weights_gradient, const pestle_executor* executor);

/* ---- Jagged arrays ---- */

typedef int32_t pestle_prefix;
enum { PESTLE_COMPLETE, PESTLE_EXCLUSIVE, PESTLE_INCLUSIVE };

typedef struct pestle_sharding {
    int64_t shards;
    pestle_indices block_sizes;
    pestle_indices blocks;
    pestle_indices boundaries;
    int keep_ids;
} pestle_sharding;

typedef struct pestle_buckets {
    pestle_indices lengths;
    pestle_indices ids;
    pestle_indices positions;
    pestle_indices places;
    pestle_matrix weights;
} pestle_buckets;

typedef struct pestle_plan {
    pestle_indices starts;
    pestle_indices offsets;
} pestle_plan;

typedef struct pestle_columns {
    int64_t input;
    int64_t first;
    int64_t count;
} pestle_columns;

PESTLE_EXPORT pestle_status pestle_jagged_cumsum(pestle_indices lengths, pestle_indices sums,
                                                 pestle_prefix prefix);
PESTLE_EXPORT pestle_status pestle_jagged_ranges(pestle_indices offsets, pestle_indices out,
                                                 pestle_indices starts,
                                                 const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_invert_permutation(pestle_indices permutation,
                                                             pestle_indices inverse);
PESTLE_EXPORT pestle_status pestle_jagged_unique(pestle_indices ids, pestle_indices offsets,
                                                 pestle_indices distinct,
                                                 pestle_indices distinct_offsets,
                                                 pestle_indices inverse,
                                                 const pestle_executor* executor, int64_t* count);
PESTLE_EXPORT pestle_status pestle_jagged_bucketize(pestle_indices ids, pestle_indices lengths,
                                                    pestle_matrix weights, pestle_sharding sharding,
                                                    pestle_buckets out,
                                                    const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_to_padded(pestle_matrix values, pestle_indices offsets,
                                                    pestle_matrix padded, pestle_matrix padding,
                                                    const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_from_padded(pestle_matrix padded, pestle_indices offsets,
                                                      pestle_matrix values,
                                                      const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_repeat(pestle_matrix rows, pestle_indices offsets,
                                                 pestle_matrix values,
                                                 const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_plan_select(pestle_indices offsets, int64_t rows,
                                                      pestle_indices picks, pestle_plan plan,
                                                      int64_t* new_rows);
PESTLE_EXPORT pestle_status pestle_jagged_plan_slice(pestle_indices offsets, int64_t rows,
                                                     pestle_indices firsts, int64_t length,
                                                     pestle_plan plan, int64_t* new_rows);
PESTLE_EXPORT pestle_status pestle_jagged_plan_permute(pestle_indices lengths, int64_t batch,
                                                       int64_t rows, pestle_indices order,
                                                       pestle_indices new_lengths, pestle_plan plan,
                                                       int64_t* new_rows);
PESTLE_EXPORT pestle_status pestle_jagged_gather(pestle_matrix values, pestle_indices starts,
                                                 pestle_indices offsets, pestle_matrix out,
                                                 const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_scatter_sum(pestle_matrix values, pestle_indices starts,
                                                      pestle_indices offsets, pestle_matrix out,
                                                      const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_segment_sum(pestle_matrix values, pestle_indices offsets,
                                                      pestle_matrix out,
                                                      const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_add(pestle_matrix values, pestle_indices offsets,
                                              pestle_matrix padded, pestle_matrix out,
                                              const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_multiply(pestle_matrix values, pestle_indices offsets,
                                                   pestle_matrix padded, pestle_matrix out,
                                                   const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_add_to_padded(pestle_matrix values,
                                                        pestle_indices offsets,
                                                        pestle_matrix padded, pestle_matrix out,
                                                        const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_softmax(pestle_matrix values, pestle_indices offsets,
                                                  pestle_matrix out,
                                                  const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_matmul(pestle_matrix values, pestle_indices offsets,
                                                 pestle_matrix first, int64_t stride,
                                                 pestle_matrix out,
                                                 const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_outer(pestle_matrix x, pestle_matrix y,
                                                pestle_indices offsets, pestle_matrix out,
                                                const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_weighted_sum(pestle_matrix values, pestle_indices offsets,
                                                       pestle_matrix weights, pestle_matrix out,
                                                       const pestle_executor* executor);
PESTLE_EXPORT pestle_status pestle_jagged_regroup(const pestle_matrix* inputs, int64_t input_count,
                                                  const pestle_columns* blocks, int64_t block_count,
                                                  const pestle_matrix* outputs,
                                                  int64_t output_count,
                                                  const pestle_executor* executor);

/* ---- NVIDIA GPUs, as in cuda.hpp. A missing library or a failed driver is an internal error. ----
 */

/* NULL means the default stream of device 0. */
typedef struct pestle_stream {
    void* handle; /* A cudaStream_t or CUstream. */
    int device;
} pestle_stream;

PESTLE_EXPORT pestle_status pestle_cuda_check(const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_encode_rows(pestle_matrix values, pestle_row_spec spec,
                                                    pestle_matrix bytes,
                                                    const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_decode_rows(pestle_matrix bytes, pestle_row_spec spec,
                                                    pestle_matrix values,
                                                    const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_lookup_bags(const pestle_table_view* tables,
                                                    int64_t features, pestle_indices ids,
                                                    pestle_indices offsets, pestle_matrix out,
                                                    const pestle_lookup_options* options,
                                                    const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_lookup_rows(const pestle_table_view* tables,
                                                    int64_t features, pestle_indices ids,
                                                    pestle_indices offsets, pestle_matrix out,
                                                    const pestle_lookup_options* options,
                                                    const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_start_pruning(const pestle_training_table* table,
                                                      const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_forward(const pestle_training_table* tables, int64_t count,
                                                pestle_indices feature_tables,
                                                const pestle_training_batch* batch,
                                                pestle_matrix out, const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_backward(
    const pestle_training_table* tables, int64_t count, pestle_indices feature_tables,
    const pestle_training_batch* batch, pestle_matrix gradient, pestle_training_options* options,
    const pestle_matrix* weights_gradient, const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_cumsum(pestle_indices lengths, pestle_indices sums,
                                               pestle_prefix prefix, const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_permute(pestle_matrix values, pestle_indices lengths,
                                                int64_t batch, pestle_indices order,
                                                pestle_matrix out, pestle_indices new_lengths,
                                                const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_regroup(const pestle_matrix* inputs, int64_t input_count,
                                                const pestle_columns* blocks, int64_t block_count,
                                                const pestle_matrix* outputs, int64_t output_count,
                                                const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_fft(pestle_tensor x, pestle_tensor y,
                                            const pestle_fft_options* options,
                                            const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_stft(pestle_matrix samples, pestle_framing framing,
                                             pestle_tensor spectra, const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_istft(pestle_tensor spectra, pestle_framing framing,
                                              pestle_matrix samples, const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_spectrogram(pestle_matrix samples, pestle_framing framing,
                                                    pestle_audio_features features,
                                                    pestle_tensor out, const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_recurrent(pestle_recurrent_network network, pestle_matrix x,
                                                  pestle_matrix y,
                                                  const pestle_recurrent_state* first,
                                                  const pestle_recurrent_state* last,
                                                  const pestle_recurrent_options* options,
                                                  const pestle_stream* stream);
PESTLE_EXPORT pestle_status pestle_cuda_recurrent_backward(
    pestle_recurrent_network network, pestle_matrix x, pestle_matrix y_gradient,
    const pestle_recurrent_state* last_gradient, pestle_matrix x_gradient,
    const pestle_recurrent_state* first_gradient, const pestle_recurrent_layer* layer_gradients,
    const pestle_recurrent_options* options, const pestle_stream* stream);

/* As pestle::cuda::Weights. `groups` is for uint8 values. */
typedef struct pestle_cuda_weights {
    pestle_matrix values;
    pestle_code_params params;
    pestle_group_params groups;
} pestle_cuda_weights;

PESTLE_EXPORT pestle_status pestle_cuda_linear(pestle_matrix x, const pestle_cuda_weights* weights,
                                               pestle_matrix y, pestle_activation activation,
                                               const pestle_linear_options* options,
                                               const pestle_stream* stream);

#ifdef __cplusplus
}
#endif
