# Each folder uses only those before it: this one's own files, device, kernel, proxy, exec.
tutti_layer(gpu buffers.c device/context.c device/driver.c device/image.c device/resource.c
                proxy/courier.c proxy/job.c proxy/pack.c proxy/proxy.c proxy/window.c
                exec/check.c exec/connect.c exec/direct.c exec/enqueue.c exec/fifo.c exec/import.c
                exec/kernel_plan.c exec/match.c exec/memory.c exec/order.c exec/path.c
                exec/process.c exec/proxy_launch.c exec/rank.c exec/service.c exec/sharing.c
                exec/staged.c exec/stats.c exec/task_list.c exec/watch.c exec/work_buffer.c)
if(NOT TUTTI_NVCC)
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
target_sources(tt_gpu PRIVATE ${image})
set_source_files_properties(device/image.c PROPERTIES OBJECT_DEPENDS ${image}
                            COMPILE_DEFINITIONS TT_GPU_IMAGE_PATH="${image}")
