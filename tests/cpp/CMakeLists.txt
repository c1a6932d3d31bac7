set(PESTLE_GOOGLETEST_SOURCE "" CACHE PATH "Sources of GoogleTest to build, as cross builds need")
if(PESTLE_GOOGLETEST_SOURCE)
  block()
    set(BUILD_SHARED_LIBS OFF)
    set(BUILD_GMOCK OFF)
    set(INSTALL_GTEST OFF)
    add_subdirectory("${PESTLE_GOOGLETEST_SOURCE}" googletest EXCLUDE_FROM_ALL SYSTEM)
    target_compile_options(gtest PRIVATE -w)
  endblock()
else()
  pestle_require(PESTLE_TESTS GTest
                 "Install it (Debian: libgtest-dev), set PESTLE_GOOGLETEST_SOURCE to its sources")
endif()
find_package(Threads REQUIRED)

add_executable(pestle_tests
  convert_test.cpp
  linear_float_test.cpp
  linear_int8_test.cpp
  matmul_test.cpp
  quantize_test.cpp
  runtime_test.cpp
  support/guarded_memory.cpp
  support/reference.cpp
  support/test_matrix.cpp
  weights_test.cpp)
target_include_directories(pestle_tests PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(pestle_tests PRIVATE pestle GTest::gtest_main Threads::Threads)
add_test(NAME library COMMAND pestle_tests --gtest_brief=1)
