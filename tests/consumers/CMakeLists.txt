# A project of its own that uses Pestle: from its source if PESTLE_SOURCE is set, or else installed.
cmake_minimum_required(VERSION 3.25)
project(consumer C)

if(PESTLE_SOURCE)
  enable_language(CXX)
  add_subdirectory("${PESTLE_SOURCE}" pestle)
else()
  find_package(pestle 0.1 REQUIRED)
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

add_executable(in_c ../../examples/layer.c)
target_link_libraries(in_c PRIVATE pestle::pestle)

set(static pestle::pestle)
if(TARGET pestle::pestle_static)
  set(static pestle::pestle_static)
endif()
add_library(host SHARED host.cpp)
target_link_libraries(host PRIVATE ${static})
add_executable(through_host through_host.c)
target_link_libraries(through_host PRIVATE host)

enable_testing()
add_test(NAME in_c COMMAND in_c)
add_test(NAME through_host COMMAND through_host)
