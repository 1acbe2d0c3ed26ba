add_library(test_plan_checker STATIC plan_set.c checker/check.c checker/data.c checker/lanes.c
                                     checker/shape.c checker/trees.c)
target_include_directories(test_plan_checker PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_plan_checker PUBLIC tt_plan tt_base)

foreach(name proofs mutations planner machines scale terms)
  tutti_test(plan_${name} SOURCES ${name}.c LIBRARIES test_plan_checker)
endforeach()
if(TUTTI_SANITIZE)
  # Sanitizers look for bugs in the code, which small plans show as well as large ones.
  foreach(name proofs machines scale terms)
    target_compile_definitions(test_plan_${name} PRIVATE SMALL_PLANS_ONLY)
  endforeach()
endif()
