// A consumer's shared library with the static Pestle inside.
#include <pestle/pestle.hpp>

extern "C"
#ifdef _WIN32
    __declspec(dllexport)
#endif
    int
    host_product(std::int8_t a, std::int8_t b) {
    std::int32_t c = 0;
    pestle::matmul_int8({&a, 1, 1}, {&b, 1, 1}, {&c, 1, 1});
    return c;
}
