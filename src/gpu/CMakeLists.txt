# Each folder uses only those before it: this one's own files, device, kernel, proxy, exec.
tutti_layer(gpu buffers.c device/context.c device/driver.c device/green.c device/image.c
                device/nvlink.c device/range.c device/resource.c
                proxy/fifo.c proxy/network.c proxy/proxy.c proxy/shm.c proxy/slots.c
                exec/carry.c exec/check.c exec/choice.c exec/connect.c exec/costs.c exec/direct.c
                exec/enqueue.c exec/fifo.c exec/import.c exec/kernel_plan.c exec/low_latency.c
                exec/match.c exec/memory.c exec/order.c exec/path.c exec/peer_access.c
                exec/peer_policy.c exec/presum.c
                exec/process.c exec/proxy_setup.c exec/rank.c exec/readback.c exec/service.c
                exec/sharing.c exec/staged.c exec/stats.c exec/task_list.c exec/translate.c
                exec/watch.c exec/work_buffer.c
                exec/blocks.c exec/peer_block.c exec/suspend.c)
if(NOT TUTTI_NVCC)
  return()
endif()

# sm_80's code also runs on sm_86 and sm_89, and the PTX serves GPUs that this nvcc does not know.
set(architectures sm_90)
execute_process(COMMAND ${TUTTI_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
foreach(blackwell sm_100 sm_120)
  if(known MATCHES ${blackwell})
    string(APPEND architectures ,${blackwell})
  endif()
endforeach()

# The numerics allow no fused multiply-add.
set(image ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
file(GLOB kernel_sources kernel/*)
add_custom_command(
  OUTPUT ${image}
  COMMAND ${TUTTI_NVCC} -fatbin -gencode=arch=compute_80,code=sm_80
          "-gencode=arch=compute_90,code=[${architectures},compute_90]" --threads=0
          -fmad=false -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src
          ${CMAKE_CURRENT_SOURCE_DIR}/kernel/kernels.cu -o ${image}
  DEPENDS ${kernel_sources} ../base/signature.h ../base/types.h ../stats/totals.h
          ../plan/layout.h ../plan/step.h ../reduce/integers.h
  COMMENT "Compiling the GPU kernels"
  VERBATIM)
target_sources(tt_gpu PRIVATE ${image})
set_source_files_properties(device/image.c PROPERTIES OBJECT_DEPENDS ${image}
                            COMPILE_DEFINITIONS TT_GPU_IMAGE_PATH="${image}")
