# The GPU's code without a GPU. These tests have the label `cuda`.
set(toolkit "${CMAKE_CURRENT_BINARY_DIR}/an odd tøølkit")
set(driver "${CMAKE_CURRENT_BINARY_DIR}/driver")

function(pestle_add_stand_in name file version)
  add_library(stand_in_${name} SHARED stand_in_${name}.cpp)
  set_target_properties(stand_in_${name} PROPERTIES
    OUTPUT_NAME ${file} SUFFIX .so.${version} LIBRARY_OUTPUT_DIRECTORY "${toolkit}/lib64")
endfunction()
pestle_add_stand_in(nvrtc nvrtc 13)
pestle_add_stand_in(blas cublasLt 13)
pestle_add_stand_in(fft cufft 12)

add_library(stand_in_driver SHARED stand_in_driver.cpp stand_in_threads.cpp)
set_target_properties(stand_in_driver PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY "${driver}")
target_include_directories(stand_in_driver PRIVATE
  "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
target_compile_definitions(stand_in_driver PRIVATE
  PESTLE_ISA=cuda PESTLE_ISA_HEADER="simd/portable.hpp" PESTLE_FREE_INLINING)
target_compile_options(stand_in_driver PRIVATE -O1 -fno-strict-aliasing)

add_executable(cuda_probe probe.cpp)
target_link_libraries(cuda_probe PRIVATE pestle)

list(TRANSFORM support PREPEND ../cpp/)
add_executable(cuda_test embedding_test.cpp linear_test.cpp recurrent_test.cpp signal_test.cpp ${support})
target_include_directories(cuda_test PRIVATE ../cpp)
target_link_libraries(cuda_test PRIVATE pestle GTest::gtest_main)

set(cache "${CMAKE_CURRENT_BINARY_DIR}/cache")
add_test(NAME cuda_clear_cache COMMAND "${CMAKE_COMMAND}" -E rm -rf "${cache}")
set_tests_properties(cuda_clear_cache PROPERTIES FIXTURES_SETUP cuda_cache LABELS cuda)

function(pestle_add_cuda_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "COMMAND;WITH;PROPERTIES")
  add_test(NAME cuda_${name} COMMAND ${arg_COMMAND})
  set_tests_properties(cuda_${name} PROPERTIES LABELS cuda FIXTURES_REQUIRED cuda_cache
                       ENVIRONMENT "PESTLE_CACHE_DIR=${cache}/${name};${arg_WITH}" ${arg_PROPERTIES})
endfunction()

set(stand_ins "LD_LIBRARY_PATH=${driver}" "CUDA_HOME=${toolkit}")
pestle_add_cuda_test(kernels COMMAND cuda_test --gtest_brief=1 WITH ${stand_ins})
pestle_add_cuda_test(odd_toolkit COMMAND cuda_probe WITH ${stand_ins}
  PROPERTIES PASS_REGULAR_EXPRESSION "NVRTC: 13.99 at .*odd.*cuBLASLt: /.*odd.*cuFFT: /.*odd.*device 0: Stand-in, compute capability 9.0")
pestle_add_cuda_test(no_toolkit COMMAND cuda_probe WITH ${stand_ins} STAND_IN_VERSION=12040
  PROPERTIES PASS_REGULAR_EXPRESSION "looked for libnvrtc.so.12 in .*odd.*nvidia-cuda-nvrtc-cu12"
             SKIP_REGULAR_EXPRESSION "NVRTC: 12")
pestle_add_cuda_test(old_driver COMMAND cuda_probe WITH ${stand_ins} STAND_IN_VERSION=11080
  PROPERTIES PASS_REGULAR_EXPRESSION "driver is for CUDA 11.8. expected 12.0")
pestle_add_cuda_test(old_card COMMAND cuda_probe WITH ${stand_ins} STAND_IN_CAPABILITY=61
  PROPERTIES PASS_REGULAR_EXPRESSION "capability 6.1. expected 7.5")

option(PESTLE_TEST_NVRTC "Have the tests compile every GPU kernel, if NVRTC is installed" OFF)
if(PESTLE_TEST_NVRTC)
  foreach(capability 80 90)
    pestle_add_cuda_test(sm_${capability} COMMAND cuda_probe ${capability}
      PROPERTIES PASS_REGULAR_EXPRESSION "0 bytes spill stores.*compiled"
                 FAIL_REGULAR_EXPRESSION "[1-9][0-9]* bytes (spill|stack)|warning"
                 SKIP_REGULAR_EXPRESSION "no usable NVRTC")
  endforeach()
endif()
