# The source of the GPU's kernels travels inside the library, and needs no toolkit to build.
set(headers
  cuda/bags.hpp cuda/device.hpp cuda/encode_kernels.hpp cuda/gradient_kernels.hpp cuda/jobs.hpp
  cuda/lookup_kernels.hpp cuda/move_kernels.hpp cuda/prune_kernels.hpp cuda/scan_kernels.hpp
  cuda/standard.hpp cuda/update_kernels.hpp
  embedding/row_codecs.hpp embedding/row_plan.hpp embedding/row_rules.hpp
  quantize/bounds.hpp quantize/float_codecs.hpp runtime/arithmetic.hpp runtime/compiler.hpp
  simd/partial.hpp simd/portable.hpp simd/simd.hpp training/row_steps.hpp training/rules.hpp)
list(TRANSFORM headers PREPEND "${PROJECT_SOURCE_DIR}/src/" OUTPUT_VARIABLE paths)
set(script "${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake")
add_custom_command(
  OUTPUT "${PESTLE_GENERATED}/cuda_sources.inc"
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DSOURCES=${headers};pestle/row_formats.hpp"
          "-DOUTPUT=${PESTLE_GENERATED}/cuda_sources.inc" -P "${script}"
  DEPENDS ${paths} "${PROJECT_SOURCE_DIR}/include/pestle/row_formats.hpp" compiler.cpp "${script}"
  VERBATIM)
add_custom_target(pestle_cuda_sources DEPENDS "${PESTLE_GENERATED}/cuda_sources.inc")
