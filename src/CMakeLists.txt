include(GenerateExportHeader)
find_package(Threads REQUIRED)

set(sources
  audio/frames.cpp
  audio/mel.cpp
  audio/synthesis.cpp
  c/conv.cpp
  c/cuda.cpp
  c/embedding.cpp
  c/fft.cpp
  c/jagged.cpp
  c/linear.cpp
  c/quantize.cpp
  c/recurrent.cpp
  c/runtime.cpp
  c/training.cpp
  c/transformer.cpp
  conv/conv.cpp
  conv/dense.cpp
  conv/epilogue.cpp
  conv/geometry.cpp
  conv/local.cpp
  conv/winograd.cpp
  cuda/audio.cpp
  cuda/blas.cpp
  cuda/compiler.cpp
  cuda/cufft.cpp
  cuda/driver.cpp
  cuda/embedding.cpp
  cuda/fft.cpp
  cuda/jagged.cpp
  cuda/linear.cpp
  cuda/primitives.cpp
  cuda/queue.cpp
  cuda/recurrent.cpp
  cuda/toolkit.cpp
  cuda/training.cpp
  embedding/batch.cpp
  embedding/lookup.cpp
  embedding/row_spec.cpp
  embedding/rows.cpp
  embedding/table.cpp
  embedding/table_ids.cpp
  fft/axis.cpp
  fft/backends.cpp
  fft/fft.cpp
  fft/line.cpp
  fft/mkl.cpp
  fft/plan_cache.cpp
  fft/plans.cpp
  fft/problem.cpp
  fft/strided.cpp
  fft/sweep.cpp
  gemm/balance.cpp
  gemm/driver.cpp
  gemm/groups.cpp
  gemm/input_rows.cpp
  gemm/layout.cpp
  gemm/linear.cpp
  gemm/matmul.cpp
  gemm/packing.cpp
  gemm/strip_runner.cpp
  gemm/weights.cpp
  gemm/wrapping.cpp
  jagged/arithmetic.cpp
  jagged/bucketize.cpp
  jagged/indices.cpp
  jagged/moves.cpp
  jagged/products.cpp
  jagged/segments.cpp
  jagged/unique.cpp
  quantize/copy.cpp
  quantize/params.cpp
  quantize/quantize.cpp
  quantize/sweep.cpp
  rnn/backward.cpp
  rnn/division.cpp
  rnn/forward.cpp
  rnn/network.cpp
  rnn/product.cpp
  rnn/schedule.cpp
  runtime/checks.cpp
  runtime/kernel_table.cpp
  runtime/libraries.cpp
  runtime/memory.cpp
  runtime/parallel.cpp
  runtime/thread_pool.cpp
  sparse/sparse.cpp
  training/arguments.cpp
  training/backward.cpp
  training/pruning.cpp
  training/training.cpp
  transformer/attention.cpp
  transformer/operands.cpp
  transformer/transformer.cpp)
if(WIN32)
  list(APPEND sources runtime/os_windows.cpp)
else()
  list(APPEND sources runtime/os_posix.cpp)
endif()
if(PESTLE_X86)
  list(APPEND sources runtime/cpu_x86.cpp)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
    set_source_files_properties(runtime/cpu_x86.cpp PROPERTIES
                                COMPILE_OPTIONS ${PESTLE_GNU_FLAG}-mxsave)
  endif()
elseif(PESTLE_ARM64)
  list(APPEND sources runtime/cpu_arm64.cpp)
else()
  list(APPEND sources runtime/cpu_other.cpp)
endif()

add_subdirectory(cuda)

function(pestle_add_library name)
  add_library(${name} ${ARGN} ${sources})
  add_dependencies(${name} pestle_cuda_sources)
  add_library(pestle::${name} ALIAS ${name})
  target_include_directories(${name}
    PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<BUILD_INTERFACE:${PESTLE_GENERATED}>"
    PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_compile_features(${name} PUBLIC cxx_std_17)
  target_compile_definitions(${name} PRIVATE PESTLE_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

pestle_add_library(pestle)
generate_export_header(pestle EXPORT_FILE_NAME "${PESTLE_GENERATED}/pestle/export.h")
pestle_add_kernels(pestle "${PESTLE_GENERATED}")
if(NOT BUILD_SHARED_LIBS)
  return()
endif()

set_target_properties(pestle PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(WIN32)
  set_target_properties(pestle PROPERTIES PREFIX "")
elseif(NOT APPLE)
  # Instances of the standard library's templates are visible whatever the compiler is told.
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: pestle_*; _ZN6pestle*; _ZNK6pestle*; local: *; };")
  target_link_options(pestle PRIVATE "-Wl,--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map")
endif()

if(PESTLE_ALSO_STATIC)
  pestle_add_library(pestle_static STATIC)
  target_compile_definitions(pestle_static PUBLIC PESTLE_STATIC_DEFINE)
  foreach(set IN LISTS PESTLE_SETS)
    target_sources(pestle_static PRIVATE $<TARGET_OBJECTS:pestle_${set}>)
  endforeach()
endif()

if(PESTLE_MSVC_IMPORT_LIBRARY)
  include(../cmake/MsvcImportLibrary.cmake)
endif()
