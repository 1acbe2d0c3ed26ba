foreach(name dev_shm fork fork_memory)
  tutti_test(shm_${name} SOURCES ${name}.c LIBRARIES test_faults LABELS faults)
endforeach()
tutti_test_over_networks(shm_dev_shm)
tutti_test_over_networks(shm_fork)

tutti_test(shm_ipc_message SOURCES ipc_message.c LIBRARIES tutti_static test_reference)
target_include_directories(test_shm_ipc_message PRIVATE ${PROJECT_SOURCE_DIR}/src)
