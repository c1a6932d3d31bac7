/* Two layers through the C interface: one from float weights, and one from existing int8 codes. */
#include <pestle/pestle.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 2, INPUTS = 3, HIDDEN = 4, OUTPUTS = 2 };

static void check(pestle_status status) {
    if (status == PESTLE_OK) return;
    fprintf(stderr, "%s\n", pestle_last_error());
    exit(EXIT_FAILURE);
}

int main(void) {
    const pestle_executor* serial = pestle_serial_executor();

    /* Float weights, with a row for each output, are quantized as they are packed. */
    const float weight[HIDDEN][INPUTS] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {-1, -1, -1}};
    const float bias[HIDDEN] = {0, 0, 0, 10};
    pestle_linear* first = NULL;
    check(pestle_linear_create(pestle_dense(weight, PESTLE_FLOAT32, HIDDEN, INPUTS), bias,
                               PESTLE_FORMAT_INT8, PESTLE_RELU, serial, &first));

    /* Existing codes, here with a column for each output, are kept exactly. */
    const int8_t codes[HIDDEN][OUTPUTS] = {{10, 1}, {20, 1}, {30, 1}, {0, 5}};
    const float scales[OUTPUTS] = {0.1F, 0.5F};
    const int32_t zero_points[OUTPUTS] = {0, 1};
    const pestle_code_params params = {.scales = scales, .zero_points = zero_points};
    pestle_linear* second = NULL;
    check(pestle_linear_from_codes(
        pestle_transposed(pestle_dense(codes, PESTLE_INT8, HIDDEN, OUTPUTS)), params, NULL,
        PESTLE_NO_ACTIVATION, serial, &second));

    const float x[ROWS][INPUTS] = {{1, 2, 3}, {4, 5, 6}};
    float hidden[ROWS][HIDDEN] = {{0}};
    float y[ROWS][OUTPUTS] = {{0}};
    const pestle_matrix between = pestle_dense(hidden, PESTLE_FLOAT32, ROWS, HIDDEN);
    check(pestle_linear_run(first, pestle_dense(x, PESTLE_FLOAT32, ROWS, INPUTS), between, NULL,
                            serial));
    check(pestle_linear_run(second, between, pestle_dense(y, PESTLE_FLOAT32, ROWS, OUTPUTS), NULL,
                            serial));
    pestle_linear_destroy(first);
    pestle_linear_destroy(second);

    printf("%.1f %.1f / %.1f %.1f (in float: 14 8 / 32 0)\n", y[0][0], y[0][1], y[1][0], y[1][1]);
    return y[0][0] > 13.9F && y[0][0] < 14.1F ? EXIT_SUCCESS : EXIT_FAILURE;
}
