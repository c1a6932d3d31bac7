pestle_require(PESTLE_PYTHON Python "Install Python 3.10 or later with its headers"
               3.10 COMPONENTS Interpreter Development.Module)
pestle_require(PESTLE_PYTHON nanobind "Build with pip, or set nanobind_ROOT" CONFIG)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  array.cpp
  embedding.cpp
  jagged.cpp
  jagged_indices.cpp
  linear.cpp
  module.cpp
  quantize.cpp
  torch_bridge.cpp
  training.cpp
  transformer.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(_native PRIVATE pestle)
install(TARGETS _native LIBRARY DESTINATION pestle)
