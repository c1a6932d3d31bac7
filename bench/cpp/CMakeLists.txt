# A library of contestants, which the harness in the folder above loads and times.
set(PESTLE_PEERS "" CACHE PATH "A conda environment with pytorch-cpu and onednn; empty for no peers")
find_package(Threads REQUIRED)

add_library(pestle_bench MODULE bound.cpp contestant.cpp lookup_job.cpp pestle_linear.cpp
            pestle_lookup.cpp row_traffic.cpp)
set_target_properties(pestle_bench PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
target_include_directories(pestle_bench PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(pestle_bench PRIVATE pestle Threads::Threads)

foreach(set IN LISTS PESTLE_SETS)
  pestle_compile_for(${set} pestle_probes_${set} pestle_bench probes.cpp)
endforeach()
list(TRANSFORM PESTLE_SETS REPLACE ".+" "X(\\0)" OUTPUT_VARIABLE sets)
list(JOIN sets " " sets)
file(CONFIGURE OUTPUT sets.inc CONTENT "#define PESTLE_FOR_EACH_SET(X) ${sets}\n")
target_include_directories(pestle_bench PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

if(PESTLE_PEERS)
  file(GLOB torch "${PESTLE_PEERS}/lib/python3.??/site-packages/torch/include")
  if(NOT torch OR NOT EXISTS "${PESTLE_PEERS}/include/dnnl.hpp")
    message(FATAL_ERROR "PESTLE_PEERS needs pytorch-cpu, onednn and fftw in ${PESTLE_PEERS}. "
                        "bench/run installs them.")
  endif()
  # FBGEMM's headers include asmjit's, which PyTorch does not ship, only to name three types.
  file(CONFIGURE OUTPUT asmjit/core.h CONTENT "#define ASMJIT_LIBRARY_MAKE_VERSION(a, b, c) 1\n")
  file(CONFIGURE OUTPUT asmjit/x86.h CONTENT "namespace asmjit::x86 { class Xmm; class Ymm; class Zmm; }\n")
  target_sources(pestle_bench PRIVATE fbgemm_linear.cpp fbgemm_lookup.cpp fbgemm_sparse.cpp
                 onednn_linear.cpp transforms.cpp)
  target_include_directories(pestle_bench SYSTEM PRIVATE ${torch} "${PESTLE_PEERS}/include")
  set_source_files_properties(fbgemm_linear.cpp fbgemm_lookup.cpp fbgemm_sparse.cpp
                              PROPERTIES COMPILE_OPTIONS -fopenmp)
  foreach(library fftw3 fftw3_omp fftw3f fftw3f_omp mkl_rt torch_cpu dnnl omp)
    target_link_libraries(pestle_bench PRIVATE "${PESTLE_PEERS}/lib/lib${library}.so")
  endforeach()
endif()
