set(abi_folder ${PROJECT_SOURCE_DIR}/compat/nccl)
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(without_gpu TUTTI_IFACE=lo CUDA_VISIBLE_DEVICES=)
set(simulated TUTTI_IFACE=lo TESTS_GPU_SIMULATED=1
              LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/gpu/simulated)

add_library(nccl_client INTERFACE)
target_include_directories(nccl_client INTERFACE ${abi_folder} ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(nccl_client INTERFACE tutti_nccl tutti_common test_support)

foreach(name calls communicators faults grow devices)
  tutti_test(nccl_${name} SOURCES ${name}.c LIBRARIES nccl_client)
endforeach()
add_dependencies(test_nccl_devices simulated_cuda)

tutti_test(nccl_outsiders SOURCES outsiders.c LIBRARIES nccl_client test_jobs LABELS hosts)

tutti_test(nccl_loading SOURCES loading.c LIBRARIES test_support ${CMAKE_DL_LIBS})
target_include_directories(test_nccl_loading PRIVATE ${abi_folder})
target_compile_definitions(test_nccl_loading PRIVATE LIBRARY="$<TARGET_FILE:tutti_nccl>"
                                                     EXPORT_LIST="${abi_folder}/exports.txt")
add_dependencies(test_nccl_loading tutti_nccl)

tutti_test(nccl_command SOURCES command.c LIBRARIES cli_shell)
add_dependencies(test_nccl_command installable)

# The tests compile these themselves. The target gives the linter their flags.
add_library(nccl_test_sources OBJECT abi.c client.c)
target_include_directories(nccl_test_sources PRIVATE ${abi_folder})

add_executable(nccl_transcript transcript.c)
target_link_libraries(nccl_transcript PRIVATE nccl_client)
add_dependencies(nccl_transcript simulated_cuda)

function(nccl_script_test name label)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS "${label}"
                                          ENVIRONMENT TUTTI_IFACE=lo)
endfunction()

set(transcript ${here}/transcript.sh $<TARGET_FILE:nccl_transcript>)
nccl_script_test(nccl_transcript_host "" ${transcript} host)
nccl_script_test(nccl_transcript_simulated "" ${transcript} gpu)
set_tests_properties(nccl_calls nccl_communicators nccl_faults nccl_grow nccl_loading nccl_command
                     nccl_transcript_host PROPERTIES ENVIRONMENT "${without_gpu}")
set_tests_properties(nccl_devices nccl_transcript_simulated PROPERTIES ENVIRONMENT "${simulated}")

# A sanitized library cannot be preloaded into other programs, and has the same interface.
if(TUTTI_SANITIZE)
  return()
endif()
nccl_script_test(nccl_abi "" ${here}/abi.sh $<TARGET_FILE:tutti_nccl>)
nccl_script_test(nccl_transcript_gpu gpu ${transcript} gpu)
nccl_script_test(nccl_transcript_nvidia clients ${transcript} nvidia)

# The clients are those of the python3 that is in PATH when the tests run.
set(launch python3 -B ${here}/clients/launch.py $<TARGET_FILE:tutti_cli>)
foreach(ranks 2 4)
  foreach(package torch cupy jax)
    nccl_script_test(clients_${package}_${ranks} clients ${launch} ${package} ${ranks}
                     on_${package}.py)
  endforeach()
  nccl_script_test(clients_torch_expandable_${ranks} clients
                   env PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
                   ${launch} torch ${ranks} on_torch.py lazy)
  nccl_script_test(clients_torch_machines_${ranks} clients ${launch} torch ${ranks}
                   torch_machines.py --machines 2)
  nccl_script_test(clients_torch_mismatch_${ranks} clients ${launch} torch ${ranks}
                   torch_faults.py mismatch --fails-with "tutti.* error: .*rank 1.*999")
  nccl_script_test(clients_torch_kill_${ranks} clients ${launch} torch ${ranks}
                   torch_faults.py kill --fails-with "tutti.* error: rank 1 was lost")
endforeach()
