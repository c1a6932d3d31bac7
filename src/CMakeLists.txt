include(GenerateExportHeader)
find_package(Threads REQUIRED)

add_library(pestle
  gemm/balance.cpp
  gemm/driver.cpp
  gemm/input_rows.cpp
  gemm/layout.cpp
  gemm/linear.cpp
  gemm/matmul.cpp
  gemm/packing.cpp
  gemm/strip_runner.cpp
  gemm/weights.cpp
  quantize/copy.cpp
  quantize/params.cpp
  quantize/quantize.cpp
  quantize/sweep.cpp
  runtime/checks.cpp
  runtime/cpu_x86.cpp
  runtime/kernel_table.cpp
  runtime/memory.cpp
  runtime/os_posix.cpp
  runtime/parallel.cpp
  runtime/thread_pool.cpp)
add_library(pestle::pestle ALIAS pestle)

set(PESTLE_GENERATED "${PROJECT_BINARY_DIR}/generated")
generate_export_header(pestle EXPORT_FILE_NAME "${PESTLE_GENERATED}/pestle/export.h")
target_include_directories(pestle
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<BUILD_INTERFACE:${PESTLE_GENERATED}>"
  PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_features(pestle PUBLIC cxx_std_17)
target_compile_definitions(pestle PRIVATE PESTLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(pestle PRIVATE Threads::Threads)
set_target_properties(pestle PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(PESTLE_X86 AND NOT CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  set_source_files_properties(runtime/cpu_x86.cpp PROPERTIES
                              COMPILE_OPTIONS ${PESTLE_GNU_FLAG}-mxsave)
endif()

pestle_add_kernels(pestle "${PESTLE_GENERATED}")
