foreach(name dev_shm fork fork_memory)
  tutti_test(shm_${name} SOURCES ${name}.c LIBRARIES test_faults LABELS faults)
endforeach()
tutti_test_over_networks(shm_dev_shm)
tutti_test_over_networks(shm_fork)

# Compiled with the rest, so that it is linted and cannot rot where clang is absent.
add_library(fuzz_message OBJECT fuzz_message.c)
target_link_libraries(fuzz_message PRIVATE tt_shm)

if(NOT TUTTI_SANITIZE)
  add_test(NAME shm_fuzz_message
           COMMAND ../support/fuzz.sh 500000 fuzz_message.seeds fuzz_message.c
                   ${PROJECT_SOURCE_DIR}/src/shm/ipc_message.c
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(shm_fuzz_message PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endif()
