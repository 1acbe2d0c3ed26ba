# Each test runs twice: on a GPU (label gpu), and on a simulated driver that runs the same kernels.
set(simulated ${CMAKE_CURRENT_BINARY_DIR}/simulated)

add_library(simulated_cuda SHARED
            simulator/barrier_site.c simulator/block.c simulator/device.c simulator/fiber.c
            simulator/graph.c simulator/green.c simulator/kernels.c simulator/launch.c
            simulator/memory.c simulator/module.c simulator/stream.c simulator/topology.c
            simulator/traffic.c simulator/virtual.c)
target_include_directories(simulated_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(simulated_cuda PRIVATE -fno-strict-aliasing)
# ThreadSanitizer would take the scheduler's own state for a race between warps.
set_source_files_properties(simulator/block.c simulator/fiber.c PROPERTIES
                            COMPILE_OPTIONS -fno-sanitize=thread)
target_link_options(simulated_cuda PRIVATE -Wl,-Bsymbolic-functions)
target_link_libraries(simulated_cuda PRIVATE Threads::Threads m)
set_target_properties(simulated_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                LIBRARY_OUTPUT_DIRECTORY ${simulated})

# See simulator/access.h. The hooks cannot stand beside ThreadSanitizer's, and clang would copy
# structures without calling them.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT TUTTI_SANITIZE MATCHES thread)
  add_library(traced_kernels OBJECT simulator/kernels.c)
  target_include_directories(traced_kernels PRIVATE
                             $<TARGET_PROPERTY:simulated_cuda,INCLUDE_DIRECTORIES>)
  target_compile_definitions(traced_kernels PRIVATE SIM_TRACED)
  target_compile_options(traced_kernels PRIVATE -O1 -g1 -fno-strict-aliasing -fno-sanitize=all
                         -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
  set_target_properties(traced_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_sources(simulated_cuda PRIVATE simulator/hooks.c $<TARGET_OBJECTS:traced_kernels>)
endif()

# Without nvcc the library refuses GPU calls, so the simulator gets a copy that accepts them.
if(NOT TUTTI_NVCC)
  get_target_property(objects tutti SOURCES)
  get_target_property(libraries tutti LINK_LIBRARIES)
  get_target_property(link_options tutti LINK_OPTIONS)
  list(REMOVE_ITEM objects $<TARGET_OBJECTS:tt_gpu>)
  add_library(simulated_tutti SHARED ${objects} simulator/no_image.c
                                     $<FILTER:$<TARGET_OBJECTS:tt_gpu>,EXCLUDE,/device/image[.]c>)
  target_include_directories(simulated_tutti PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                     ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(simulated_tutti PRIVATE ${libraries})
  target_link_options(simulated_tutti PRIVATE ${link_options})
  set_target_properties(simulated_tutti PROPERTIES OUTPUT_NAME tutti SOVERSION 0
                                                   LIBRARY_OUTPUT_DIRECTORY ${simulated})
  add_dependencies(simulated_cuda simulated_tutti)
endif()

add_library(test_gpu_job STATIC job.c job_memory.c job_streams.c)
target_include_directories(test_gpu_job PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_gpu_job PUBLIC test_support ${CMAKE_DL_LIBS})
add_dependencies(test_gpu_job simulated_cuda)
if(TARGET traced_kernels)
  target_compile_definitions(test_gpu_job PRIVATE HAVE_TRACED_KERNELS)
endif()

foreach(name collectives faults lifetimes machines memory occupancy proxy skips statistics streams
             suspend terms)
  tutti_test(gpu_${name} SOURCES ${name}.c LIBRARIES test_gpu_job LABELS gpu)
  # The memory budget is read off the whole GPU.
  set_tests_properties(gpu_${name} PROPERTIES RUN_SERIAL ON)
  add_test(NAME simulated_${name} COMMAND test_gpu_${name})
  set_tests_properties(simulated_${name} PROPERTIES TIMEOUT 600 ENVIRONMENT
    "LD_LIBRARY_PATH=${simulated};TESTS_GPU_SIMULATED=1;TUTTI_IFACE=lo")
endforeach()
target_link_libraries(test_gpu_proxy PRIVATE test_pretend test_resets)
# These need what only the simulator has.
set(simulated_only barriers topologies traffic)
if(fabric IN_LIST networks)
  target_compile_definitions(test_gpu_job PRIVATE HAVE_FABRIC)
  list(APPEND simulated_only gpudirect)
endif()
foreach(name ${simulated_only})
  tutti_test(simulated_${name} SOURCES ${name}.c LIBRARIES test_gpu_job)
  set_tests_properties(simulated_${name} PROPERTIES ENVIRONMENT
    "LD_LIBRARY_PATH=${simulated};TESTS_GPU_SIMULATED=1;TUTTI_IFACE=lo")
endforeach()
if(fabric IN_LIST networks)
  target_compile_definitions(test_simulated_gpudirect PRIVATE
                             STRICT_PROVIDER="$<TARGET_FILE:strict_provider>")
  add_dependencies(test_simulated_gpudirect strict_provider)
endif()
tutti_test_starts_early(simulated_faults)
tutti_test_busy(simulated_collectives)
tutti_test_busy(simulated_machines)
if(TUTTI_SANITIZE STREQUAL thread)
  # TSan sees no race between processes, and simulated_proxy has the proxy's thread.
  set_property(TEST simulated_collectives APPEND PROPERTY ENVIRONMENT TESTS_GPU_ONLY=threads)
endif()
if(TARGET large_pages)
  add_test(NAME simulated_large_pages COMMAND test_gpu_lifetimes)
  set_tests_properties(simulated_large_pages PROPERTIES TIMEOUT 600 ENVIRONMENT
    "LD_LIBRARY_PATH=${simulated};TESTS_GPU_SIMULATED=1;TUTTI_IFACE=lo;${with_large_pages}")
  set_property(TEST simulated_large_pages APPEND PROPERTY ENVIRONMENT TESTS_GPU_ONLY=outlived)
endif()

add_library(simulated_nvml SHARED simulator/nvml.c)
target_include_directories(simulated_nvml PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(simulated_nvml PRIVATE simulated_cuda)
set_target_properties(simulated_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                                                LIBRARY_OUTPUT_DIRECTORY ${simulated})
add_dependencies(test_gpu_job simulated_nvml)
tutti_test(gpu_peer_access SOURCES peer_access.c LIBRARIES test_gpu_job test_faults LABELS gpu)
tutti_test(gpu_green SOURCES green.c LIBRARIES test_gpu_job LABELS gpu)
tutti_test(gpu_queries SOURCES queries.c LIBRARIES tutti_static LABELS gpu)
target_include_directories(test_gpu_queries PRIVATE ${PROJECT_SOURCE_DIR}/src)
add_dependencies(test_gpu_queries simulated_cuda)
foreach(name green peer_access queries)
  add_test(NAME simulated_${name} COMMAND test_gpu_${name})
  set_tests_properties(simulated_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 ENVIRONMENT
    "LD_LIBRARY_PATH=${simulated};TESTS_GPU_SIMULATED=1;TUTTI_IFACE=lo")
endforeach()

# These two need the toolkit, but no GPU.
tutti_test(gpu_declarations SOURCES declarations.c)
target_include_directories(test_gpu_declarations PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                         ${PROJECT_SOURCE_DIR}/cuda_loader)
if(TUTTI_CUDA_HEADERS)
  target_include_directories(test_gpu_declarations SYSTEM PRIVATE ${TUTTI_CUDA_HEADERS})
  target_compile_definitions(test_gpu_declarations PRIVATE HAVE_CUDA_HEADERS)
endif()
add_test(NAME gpu_no_barrier_spill COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/no_barrier_spill.sh
                                           ${TUTTI_NVCC} ${PROJECT_BINARY_DIR}/src/gpu/kernels.fatbin)
set_tests_properties(gpu_no_barrier_spill PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)

tutti_model_test(gpu_model_fifo fifo.pml)
tutti_model_test(gpu_model_flagged flagged.pml)
tutti_model_test(gpu_model_peer_access peer_access.pml)
tutti_model_test(gpu_model_suspend suspend.pml)
tutti_model_test(gpu_model_zero_copy zero_copy.pml)
tutti_model_test(gpu_model_proxy proxy.pml)
