if(NOT TUTTI_NVCC)
  tutti_layer(gpu unsupported.c)
  return()
endif()

# One PTX serves both architectures and later ones. The numerics allow no fused multiply-add.
set(image ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
file(GLOB kernel_sources kernel/*)
add_custom_command(
  OUTPUT ${image}
  COMMAND ${TUTTI_NVCC} -fatbin "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]" --threads=2
          -fmad=false -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src
          ${CMAKE_CURRENT_SOURCE_DIR}/kernel/kernels.cu -o ${image}
  DEPENDS ${kernel_sources} ../base/signature.h ../base/types.h ../stats/totals.h
          ../plan/layout.h ../plan/step.h ../reduce/integers.h
  COMMENT "Compiling the GPU kernels"
  VERBATIM)
set_source_files_properties(device/image.c PROPERTIES OBJECT_DEPENDS ${image}
                                               COMPILE_DEFINITIONS TT_GPU_IMAGE_PATH="${image}")

include(sources.cmake)
tutti_layer(gpu ${TUTTI_GPU_SOURCES} device/image.c ${image})
