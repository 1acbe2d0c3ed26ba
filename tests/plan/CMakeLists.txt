foreach(name proofs mutations planner machines scale)
  tutti_test(plan_${name} SOURCES ${name}.c plan_set.c LIBRARIES tt_plan_check tt_plan tt_base)
endforeach()
if(TUTTI_SANITIZE)
  # Sanitizers are after the code's faults, which small plans show as well as large ones.
  foreach(name proofs machines scale)
    target_compile_definitions(test_plan_${name} PRIVATE SMALL_PLANS_ONLY)
  endforeach()
endif()
