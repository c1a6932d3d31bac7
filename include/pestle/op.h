/* What an operator that pestle.compile_op builds gets from its caller. op.hpp wraps it for C++. */
#ifndef PESTLE_OP_H
#define PESTLE_OP_H

#include <stdint.h>

/* Dense, in row-major order, and aligned for its type. */
typedef struct pestle_op_array {
    void* data;
    const int64_t* shape;
    int64_t size;
    int32_t axes;
    int32_t dtype; /* A pestle::DType. */
} pestle_op_array;

typedef struct pestle_op_call pestle_op_call;
typedef void (*pestle_op_range)(void* context, int64_t begin, int64_t end);

struct pestle_op_call {
    const pestle_op_array* inputs;
    int64_t input_count;
    const pestle_op_array* outputs; /* They start as zeros. */
    int64_t output_count;
    /* Covers 0 to `count` with calls of `body`, on as many threads as `ns_each` makes worthwhile.
     */
    void (*parallel_for)(const pestle_op_call* call, int64_t count, double ns_each,
                         pestle_op_range body, void* context);
    /* Makes the call raise ValueError once it returns. Any thread may use it. */
    void (*fail)(const pestle_op_call* call, const char* message);
};

#endif
