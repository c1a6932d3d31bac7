# Even a C project links the static library with the C++ runtime.
enable_language(CXX)
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/pestle-targets.cmake")

# Only a project that names the component needs MPI.
if("mpi" IN_LIST pestle_FIND_COMPONENTS)
  include("${CMAKE_CURRENT_LIST_DIR}/pestle-mpi-targets.cmake" OPTIONAL RESULT_VARIABLE pestle_mpi_FOUND)
  if(pestle_mpi_FOUND)
    find_dependency(MPI COMPONENTS CXX)
  elseif(pestle_FIND_REQUIRED_mpi)
    set(pestle_FOUND FALSE)
    set(pestle_NOT_FOUND_MESSAGE "This Pestle was built without -DPESTLE_MPI=ON.")
  endif()
endif()
