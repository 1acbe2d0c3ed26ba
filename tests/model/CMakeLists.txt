# Compiled with the rest, so that it is linted and cannot rot where clang is absent.
add_library(fuzz_message OBJECT fuzz_message.c)
target_link_libraries(fuzz_message PRIVATE tt_control)

# These use nothing that this build makes, so a sanitizer's build would only repeat them.
if(TUTTI_SANITIZE)
  return()
endif()

foreach(model lane slots loan wake gpu_fifo gpu_loan)
  add_test(NAME model_${model}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml
                   ${CMAKE_C_COMPILER})
endforeach()
add_test(NAME fuzz_message COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fuzz.sh)
get_property(tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${tests} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS model)
