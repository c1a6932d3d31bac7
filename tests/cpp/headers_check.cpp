// The public headers compile as C++17, and after the macros of <windows.h>.
#ifdef _WIN32
#include <windows.h>
#endif
// MinGW's standard library suppresses these two.
#if defined(__MINGW32__) && !defined(min)
#include <complex>
#include <memory>
#include <string>
#include <vector>
#define min(a, b) (((a) < (b)) ? (a) : (b))
#define max(a, b) (((a) > (b)) ? (a) : (b))
#endif

#include "pestle/pestle.h"
#include "pestle/pestle.hpp"

static_assert(pestle::size_of(pestle::dtype_of<float>()) == 4);
