# The instruction sets, from "portable" up to the best, and the kernel files compiled for each.
include(CheckCXXSymbolExists)

set(PESTLE_DOT_KERNELS gemm/int4_kernels gemm/int8_kernels conv/local_kernels sparse/sparse_kernels)
set(PESTLE_KERNELS
    ${PESTLE_DOT_KERNELS}
    quantize/affine_kernels quantize/convert_kernels
    gemm/bfloat16_kernels gemm/dynamic_kernels gemm/float_kernels
    gemm/packing_kernels gemm/strip_kernels
    embedding/encode_kernels embedding/lookup_kernels
    fft/lane_kernels fft/line_kernels fft/pass_kernels audio/feature_kernels
    jagged/arithmetic_kernels jagged/index_kernels jagged/move_kernels
    conv/pixel_kernels conv/winograd_kernels
    rnn/cell_kernels training/update_kernels transformer/attention_kernels)

# Declares a set that has src/simd/<name>.hpp and a flag of the same name in CpuFeatures. It compiles
# the KERNELS that it speeds up, or all of them, with its PARENT's flags and its own, and takes the
# other kernels from its parent.
macro(pestle_instruction_set name)
  cmake_parse_arguments(arg "" "PARENT" "GNU;MSVC;KERNELS" ${ARGN})
  list(APPEND PESTLE_SETS ${name})
  set(PESTLE_${name}_PARENT ${arg_PARENT})
  # Users' operators are built for the nearest set that has the whole vocabulary, in JSON.
  set(PESTLE_${name}_TARGET "${PESTLE_${arg_PARENT}_TARGET}")
  set(PESTLE_${name}_GNU ${PESTLE_${arg_PARENT}_GNU} ${arg_GNU})
  if(NOT arg_KERNELS)
    list(TRANSFORM PESTLE_${name}_GNU REPLACE ".+" [["\0"]] OUTPUT_VARIABLE gnu)
    list(TRANSFORM arg_MSVC REPLACE ".+" [["\0"]] OUTPUT_VARIABLE msvc)
    string(REPLACE ";" ", " PESTLE_${name}_TARGET
           "{\"name\": \"${name}\", \"gnu\": [${gnu}], \"msvc\": [${msvc}]}")
  endif()
  list(APPEND PESTLE_OP_TARGETS "\"${name}\": ${PESTLE_${name}_TARGET}")
  if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
    set(PESTLE_${name}_FLAGS ${arg_MSVC})
  else()
    list(TRANSFORM arg_GNU PREPEND "${PESTLE_GNU_FLAG}")
    set(PESTLE_${name}_FLAGS ${PESTLE_${arg_PARENT}_FLAGS} ${arg_GNU})
  endif()
  set(PESTLE_${name}_KERNELS ${arg_KERNELS})
  if(NOT arg_KERNELS)
    set(PESTLE_${name}_KERNELS ${PESTLE_KERNELS})
  endif()
endmacro()

# The compiler knows its target; CMAKE_SYSTEM_PROCESSOR can name the host's.
set(CMAKE_REQUIRED_QUIET ON)
check_cxx_symbol_exists(PESTLE_X86 "${PROJECT_SOURCE_DIR}/src/runtime/compiler.hpp" PESTLE_X86)
check_cxx_symbol_exists(PESTLE_ARM64 "${PROJECT_SOURCE_DIR}/src/runtime/compiler.hpp" PESTLE_ARM64)

if(PESTLE_X86 AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 spills short vectors to MMX registers and never releases them. The thread's next long
  # double result, in any library, is then NaN.
  add_compile_options(-mno-mmx)
endif()

set(PESTLE_SETS "")
pestle_instruction_set(portable PARENT portable)
if(PESTLE_X86)
  pestle_instruction_set(avx2 PARENT portable GNU -mavx2 -mfma -mf16c MSVC /arch:AVX2)
  pestle_instruction_set(avxvnni PARENT avx2 GNU -mavxvnni MSVC /arch:AVX2
                         KERNELS ${PESTLE_DOT_KERNELS})
  pestle_instruction_set(avx512 PARENT avx2 GNU -mavx512f -mavx512bw -mavx512dq -mavx512vl
                         MSVC /arch:AVX512)
  pestle_instruction_set(avx512vnni PARENT avx512 GNU -mavx512vnni MSVC /arch:AVX512
                         KERNELS ${PESTLE_DOT_KERNELS})
  pestle_instruction_set(avx512bf16 PARENT avx512vnni GNU -mavx512bf16 MSVC /arch:AVX512
                         KERNELS gemm/bfloat16_kernels)
  pestle_instruction_set(avx512zen PARENT avx512bf16 MSVC /arch:AVX512 KERNELS gemm/pair_kernels)
elseif(PESTLE_ARM64)
  pestle_instruction_set(neon PARENT portable)
  pestle_instruction_set(neondot PARENT neon GNU -march=armv8.2-a+dotprod
                         KERNELS ${PESTLE_DOT_KERNELS})
  pestle_instruction_set(i8mm PARENT neon GNU -march=armv8.2-a+i8mm
                         KERNELS ${PESTLE_DOT_KERNELS})
endif()
if(PESTLE_BEST_ISA)
  list(FIND PESTLE_SETS ${PESTLE_BEST_ISA} best)
  if(best EQUAL -1)
    message(FATAL_ERROR "PESTLE_BEST_ISA is ${PESTLE_BEST_ISA}; expected one of ${PESTLE_SETS}")
  endif()
  math(EXPR count "${best} + 1")
  list(SUBLIST PESTLE_SETS 0 ${count} PESTLE_SETS)
endif()

# Compiles the remaining arguments for one set, as the library `objects`, and adds them to `target`.
function(pestle_compile_for set objects target)
  add_library(${objects} OBJECT ${ARGN})
  target_include_directories(${objects} PRIVATE $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
  # Kernels export and import nothing, so static and shared libraries have the same objects.
  target_compile_definitions(${objects} PRIVATE PESTLE_STATIC_DEFINE
                             PESTLE_ISA=${set} PESTLE_ISA_HEADER="simd/${set}.hpp")
  if(set STREQUAL "portable" AND CMAKE_CXX_FLAGS MATCHES "sanitize")
    # Forcing checked loops over lanes into unrolled tiles takes minutes for each file.
    target_compile_definitions(${objects} PRIVATE PESTLE_FREE_INLINING)
  endif()
  target_compile_options(${objects} PRIVATE ${PESTLE_${set}_FLAGS})
  if(MSVC)
    # Without inlining, helpers compiled for this set could be linked in for every caller.
    target_compile_options(${objects} PRIVATE $<$<CONFIG:Debug>:/Ob1>)
  elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC 12 warns about the undefined vectors in its own intrinsics (bug 105593).
    target_compile_options(${objects} PRIVATE -Wno-uninitialized -Wno-maybe-uninitialized)
    if(WIN32 AND PESTLE_X86)
      # It also spills vectors with aligned moves to a stack that it cannot align (bug 54412).
      target_compile_options(${objects} PRIVATE -Wa,-muse-unaligned-vector-move)
    endif()
  endif()
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
endfunction()

# Adds every set's kernels to `target`, and writes the list that kernel_table.cpp includes.
function(pestle_add_kernels target generated)
  set(definitions "")
  set(rows "")
  foreach(set IN LISTS PESTLE_SETS)
    list(TRANSFORM PESTLE_${set}_KERNELS APPEND .cpp OUTPUT_VARIABLE sources)
    pestle_compile_for(${set} pestle_${set} ${target} ${sources})

    list(TRANSFORM PESTLE_${set}_KERNELS REPLACE ".*/" "install_" OUTPUT_VARIABLE installers)
    string(APPEND definitions "namespace ${set} {\n")
    set(calls "")
    foreach(installer IN LISTS installers)
      string(APPEND definitions "void ${installer}(KernelTable&);\n")
      string(APPEND calls "${set}::${installer}(table); ")
    endforeach()
    string(APPEND definitions "}\n")
    list(FIND PESTLE_SETS ${PESTLE_${set}_PARENT} parent)
    string(APPEND rows "{\"${set}\", ${parent}, &CpuFeatures::${set}, "
                       "[](KernelTable& table) { ${calls}}},\n")
  endforeach()
  file(CONFIGURE OUTPUT "${generated}/instruction_sets.inc" CONTENT
       "namespace pestle {\n${definitions}constexpr InstructionSet kInstructionSets[] = {\n${rows}};\n}\n")
endfunction()
