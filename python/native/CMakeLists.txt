pestle_require(PESTLE_PYTHON Python "Install Python 3.10 or later with its headers"
               3.10 COMPONENTS Interpreter Development.Module)
pestle_require(PESTLE_PYTHON nanobind "Build with pip, or set nanobind_ROOT" CONFIG)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  array.cpp
  conv.cpp cuda.cpp cuda_linear.cpp cuda_op.cpp
  embedding.cpp
  fft.cpp
  jagged.cpp
  jagged_indices.cpp
  linear.cpp
  module.cpp
  op.cpp
  quantize.cpp
  recurrent.cpp
  torch_bridge.cpp
  training.cpp
  transformer.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_include_directories(_native PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(_native PRIVATE pestle)
install(TARGETS _native LIBRARY DESTINATION pestle)

# What pestle.compile_op needs.
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/pestle" "${PESTLE_GENERATED}/pestle" DESTINATION pestle/include)
install(DIRECTORY ../../src/simd DESTINATION pestle/include/kernels)
install(FILES ../../src/runtime/arithmetic.hpp ../../src/runtime/compiler.hpp
        DESTINATION pestle/include/kernels/runtime)
list(JOIN PESTLE_OP_TARGETS ",\n" targets)
file(CONFIGURE OUTPUT instruction_sets.json CONTENT "{${targets}}\n")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/instruction_sets.json" DESTINATION pestle/include)
