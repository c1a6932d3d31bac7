set(PESTLE_GOOGLETEST_SOURCE "" CACHE PATH "Sources of GoogleTest to build, as cross builds need")
if(PESTLE_GOOGLETEST_SOURCE)
  block()
    file(TO_CMAKE_PATH "${PESTLE_GOOGLETEST_SOURCE}" source)
    set(BUILD_SHARED_LIBS OFF)
    set(BUILD_GMOCK OFF)
    set(INSTALL_GTEST OFF)
    add_subdirectory("${source}" googletest EXCLUDE_FROM_ALL SYSTEM)
    target_compile_options(gtest PRIVATE -w)
  endblock()
else()
  pestle_require(PESTLE_TESTS GTest
                 "Install it (Debian: libgtest-dev), set PESTLE_GOOGLETEST_SOURCE to its sources")
endif()
find_package(Threads REQUIRED)
if(NOT MSVC)
  add_compile_options(-O1)  # Tests take longer to compile than to run.
endif()

function(pestle_add_test name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(${name} PRIVATE GTest::gtest_main Threads::Threads)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 WORKING_DIRECTORY $<TARGET_FILE_DIR:${name}>)
endfunction()

set(support support/guarded_memory.cpp support/reference.cpp support/row_reference.cpp
            support/test_matrix.cpp)
pestle_add_test(pestle_tests ${support}
  c_interface_test.cpp
  conv_test.cpp
  convert_test.cpp
  embedding_test.cpp
  fft_test.cpp
  groups_test.cpp
  jagged_ids_test.cpp
  jagged_values_test.cpp
  linear_float_test.cpp
  linear_int8_test.cpp
  matmul_test.cpp
  quantize_test.cpp
  recurrent_test.cpp
  rows_test.cpp
  runtime_test.cpp
  stress_test.cpp
  support/workloads.cpp
  training_test.cpp
  transformer_test.cpp
  weights_test.cpp)
target_link_libraries(pestle_tests PRIVATE pestle)

set(library pestle)
if(TARGET pestle_static)
  # It has the same kernels, so this only shows that it links and runs.
  set(library pestle_static)
  pestle_add_test(pestle_static_tests c_interface_test.cpp runtime_test.cpp ${support})
  target_link_libraries(pestle_static_tests PRIVATE pestle_static)
endif()

# These want the static library if there is one, and an operator new that no sanitizer has replaced.
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize")
  pestle_add_test(allocation_test allocation_test.cpp support/workloads.cpp)
  target_link_libraries(allocation_test PRIVATE ${library})
endif()

add_library(unload_plugin MODULE unload_plugin.cpp)
target_link_libraries(unload_plugin PRIVATE ${library})
pestle_add_test(unload_test unload_test.cpp)
target_link_libraries(unload_test PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(unload_test PRIVATE PLUGIN="$<TARGET_FILE_NAME:unload_plugin>")
set_target_properties(unload_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

if(PESTLE_MPI)
  add_executable(mpi_test mpi_test.cpp ${support})
  target_link_libraries(mpi_test PRIVATE pestle::mpi GTest::gtest)
  foreach(ranks 1 2 3)
    add_test(NAME mpi_${ranks} COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} ${ranks}
                                       ${MPIEXEC_PREFLAGS} $<TARGET_FILE:mpi_test> --gtest_brief=1)
  endforeach()
endif()

option(PESTLE_FUZZ "Build the fuzz targets, which need Clang, and run each briefly as a test" OFF)
if(PESTLE_FUZZ)
  foreach(format packed_weights rows)
    add_executable(fuzz_${format} fuzz_${format}.cpp)
    target_link_libraries(fuzz_${format} PRIVATE pestle)
    target_compile_options(fuzz_${format} PRIVATE -fsanitize=fuzzer)
    target_link_options(fuzz_${format} PRIVATE -fsanitize=fuzzer)
    add_test(NAME fuzz_${format} COMMAND fuzz_${format} -seed=1 -runs=10000 -len_control=0 -max_len=600)
  endforeach()
endif()

# The stand-in for a GPU switches stacks, which the thread sanitizer cannot follow.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING
   AND NOT CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  add_subdirectory(../cuda ../cuda)
endif()

add_library(headers_check OBJECT headers_check.cpp)
target_link_libraries(headers_check PRIVATE pestle)
set_target_properties(headers_check PROPERTIES CXX_STANDARD 17)

list(REMOVE_ITEM PESTLE_SETS portable)
foreach(set IN LISTS PESTLE_SETS)
  if(NOT MSVC)
    add_test(NAME symbols_${set}
             COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" -DSET=${set}
                     "-DOBJECTS=$<TARGET_OBJECTS:pestle_${set}>"
                     -P "${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake")
  endif()
endforeach()
