tutti_test(control_mesh SOURCES mesh.c LIBRARIES test_faults LABELS faults)
tutti_test(control_sockets SOURCES sockets.c LIBRARIES test_faults LABELS faults)
tutti_test(control_resets SOURCES resets.c LIBRARIES test_faults test_resets LABELS faults)

tutti_test(control_conn SOURCES conn.c LIBRARIES tutti_static test_resets)
target_include_directories(test_control_conn PRIVATE ${PROJECT_SOURCE_DIR}/src)

tutti_test(control_waiting SOURCES waiting.c LIBRARIES test_support test_pretend)
target_include_directories(test_control_waiting PRIVATE ${PROJECT_SOURCE_DIR}/src)

tutti_model_test(control_model_resume resume.pml)
tutti_model_test(control_model_wake wake.pml)
tutti_model_test(control_model_wake_classes wake_classes.pml)

# Compiled with the rest, so that it is linted and cannot rot where clang is absent.
add_library(fuzz_mux OBJECT fuzz_mux.c)
target_link_libraries(fuzz_mux PRIVATE tt_control)

# The script makes a build of its own, so a sanitizer's build would only repeat it.
if(NOT TUTTI_SANITIZE)
  set(fuzzed base/descriptor base/error base/log base/system base/text control/mux control/resume
             net/auth_message net/contact net/handshake net/ip net/secret net/socket net/tls)
  list(TRANSFORM fuzzed REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.c")
  add_test(NAME control_fuzz COMMAND ../support/fuzz.sh 20000 fuzz_mux.seeds fuzz_mux.c ${fuzzed}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(control_fuzz PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS net)
endif()
