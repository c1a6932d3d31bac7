# Flags for everything that this project compiles. None of them reaches a consumer.
if(MSVC)
  add_compile_options(/W3 /permissive- /utf-8 /Zc:preprocessor)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
else()
  add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wno-missing-field-initializers)
endif()

# Fusing a product with a sum would make stored bytes depend on the CPU. MSVC does not by default.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  if(MSVC)
    set(PESTLE_GNU_FLAG "/clang:")
  endif()
  add_compile_options(${PESTLE_GNU_FLAG}-ffp-contract=off)
endif()

if(MINGW)
  # Nothing then needs a DLL that Windows lacks.
  add_link_options(-static)
endif()

# Stops with one message if a component that was asked for lacks a package.
macro(pestle_require option package remedy)
  find_package(${package} QUIET ${ARGN})
  if(NOT ${package}_FOUND)
    message(FATAL_ERROR "${option} needs ${package}, which was not found. ${remedy}, "
                        "or configure with -D${option}=OFF.")
  endif()
endmacro()
