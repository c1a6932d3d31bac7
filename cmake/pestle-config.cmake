# Even a C project links the static library with the C++ runtime.
enable_language(CXX)
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/pestle-targets.cmake")
