add_library(test_reduce_trial STATIC trial.c)
target_link_libraries(test_reduce_trial PUBLIC test_reference tt_base tt_reduce)

foreach(name averages combine conversions fp_modes fused known_answers)
  tutti_test(reduce_${name} SOURCES ${name}.c LIBRARIES test_reduce_trial)
endforeach()

add_executable(fingerprint fingerprint.c)
target_link_libraries(fingerprint PRIVATE test_support)
