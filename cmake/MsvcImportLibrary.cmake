# pestle.lib, with the C interface of a DLL that MinGW built. GNU's own import libraries are in a
# format that Microsoft's linker mishandles when it drops unused code.
find_program(PESTLE_DLLTOOL NAMES llvm-dlltool llvm-dlltool-19)
if(NOT PESTLE_DLLTOOL)
  message(FATAL_ERROR "PESTLE_MSVC_IMPORT_LIBRARY needs llvm-dlltool, which was not found. Install "
                      "LLVM, set PESTLE_DLLTOOL, or configure with -DPESTLE_MSVC_IMPORT_LIBRARY=OFF.")
endif()

set(header "${PROJECT_SOURCE_DIR}/include/pestle/pestle.h")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
file(READ "${header}" declarations)
string(REGEX MATCHALL "PESTLE_EXPORT[^(]+" functions "${declarations}")
list(TRANSFORM functions REPLACE ".*[ \n*]" "")
list(JOIN functions "\n" functions)
file(CONFIGURE OUTPUT pestle.def CONTENT "LIBRARY pestle.dll\nEXPORTS\n${functions}\n")

set(machine $<IF:$<BOOL:${PESTLE_ARM64}>,arm64,i386:x86-64>)
add_custom_command(TARGET pestle POST_BUILD VERBATIM BYPRODUCTS "${PROJECT_BINARY_DIR}/pestle.lib"
  COMMAND "${PESTLE_DLLTOOL}" -m ${machine} -d pestle.def -l "${PROJECT_BINARY_DIR}/pestle.lib")
