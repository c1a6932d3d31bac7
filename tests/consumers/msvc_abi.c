/* Compiled for Microsoft's ABI and linked with pestle.lib alone, so it has no C runtime. */
#include <pestle/pestle.h>

int main(void) {
    static const int8_t a = -128;
    static const uint8_t b = 255;
    static int32_t c;
    static const pestle_matrix matrices[] = {{&a, PESTLE_INT8, 1, 1, 1, 1},
                                             {&b, PESTLE_UINT8, 1, 1, 1, 1},
                                             {&c, PESTLE_INT32, 1, 1, 1, 1}};
    if (pestle_set_isa("none") != PESTLE_INVALID_ARGUMENT) return 1;
    if (pestle_matmul_int8(matrices[0], matrices[1], matrices[2], NULL, NULL) != PESTLE_OK)
        return 2;
    return c == -128 * 255 ? 0 : 3;
}
