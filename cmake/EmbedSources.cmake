# Run as a script, this writes the headers that NVRTC compiles into OUTPUT, as arrays for compiler.cpp.
# SOURCES are paths under ROOT's src or include. They are also the names by which they are included.
set(texts "")
set(arrays "")
set(all "")
foreach(source IN LISTS SOURCES)
  string(REGEX REPLACE "^pestle/" "../include/pestle/" path "${source}")
  file(READ "${ROOT}/src/${path}" bytes HEX)
  string(APPEND all "${bytes}")
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(MAKE_C_IDENTIFIER "${source}" name)
  string(APPEND arrays "constexpr char ${name}[] = {${bytes}0};\n")
  list(APPEND texts ${name})
endforeach()
foreach(header cfloat cmath cstddef cstdint cstring numbers type_traits utility)
  list(APPEND SOURCES ${header})
  list(APPEND texts cuda_standard_hpp)
endforeach()
list(JOIN SOURCES "\", \"" names)
list(JOIN texts ", " texts)
file(READ "${ROOT}/src/cuda/compiler.cpp" options)
string(SHA1 digest "${all}${options}")
file(WRITE "${OUTPUT}" "${arrays}
constexpr const char* kSourceNames[] = {\"${names}\"};
constexpr const char* kSourceTexts[] = {${texts}};
constexpr const char* kSourceDigest = \"${digest}\";
")
