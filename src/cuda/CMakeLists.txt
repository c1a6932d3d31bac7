# The source of the GPU's kernels travels inside the library, and needs no toolkit to build.
set(headers
  cuda/bags.hpp cuda/device.hpp cuda/encode_kernels.hpp cuda/gradient_kernels.hpp
  cuda/input_kernels.hpp cuda/jobs.hpp cuda/linear_jobs.hpp cuda/linear_kernels.hpp
  cuda/lookup_kernels.hpp cuda/move_kernels.hpp cuda/operator_job.hpp cuda/prune_kernels.hpp
  cuda/recurrent_jobs.hpp cuda/recurrent_kernels.hpp cuda/scan_kernels.hpp cuda/signal_jobs.hpp
  cuda/signal_kernels.hpp cuda/standard.hpp cuda/update_kernels.hpp
  embedding/row_codecs.hpp embedding/row_plan.hpp embedding/row_rules.hpp
  gemm/outliers.hpp gemm/row_scaling.hpp pestle/op_cuda.hpp pestle/row_formats.hpp
  quantize/bounds.hpp quantize/float_codecs.hpp rnn/cell_math.hpp rnn/cells.hpp
  runtime/arithmetic.hpp runtime/compiler.hpp simd/math.hpp simd/partial.hpp simd/portable.hpp
  simd/simd.hpp training/row_steps.hpp training/rules.hpp)
list(TRANSFORM headers REPLACE "^pestle/" "../include/pestle/" OUTPUT_VARIABLE paths)
list(TRANSFORM paths PREPEND "${PROJECT_SOURCE_DIR}/src/")
set(script "${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake")
add_custom_command(
  OUTPUT "${PESTLE_GENERATED}/cuda_sources.inc"
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DSOURCES=${headers}"
          "-DOUTPUT=${PESTLE_GENERATED}/cuda_sources.inc" -P "${script}"
  DEPENDS ${paths} compiler.cpp "${script}"
  VERBATIM)
add_custom_target(pestle_cuda_sources DEPENDS "${PESTLE_GENERATED}/cuda_sources.inc")
