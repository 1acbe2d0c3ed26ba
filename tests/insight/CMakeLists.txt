tutti_test(insight_stats SOURCES stats.c LIBRARIES test_support)

add_executable(insight_actor actor.c)
target_include_directories(insight_actor PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(insight_actor PRIVATE tutti Threads::Threads)
add_dependencies(insight_actor tutti_cli)

find_program(TUTTI_PYTHON3 python3)
function(insight_script name)
  add_test(NAME insight_${name}
           COMMAND ${TUTTI_PYTHON3} -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py
                   $<TARGET_FILE:tutti_cli> $<TARGET_FILE:insight_actor> ${ARGN})
  set_tests_properties(insight_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                                                  ENVIRONMENT TUTTI_IFACE=lo)
endfunction()

insight_script(tracing)
insight_script(status)
if(NOT TUTTI_SANITIZE)
  insight_script(long_trace)
  # These two map parts of files.
  foreach(name tracing status)
    add_test(NAME insight_${name}_large_pages
             COMMAND ${TUTTI_PYTHON3} -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py
                     $<TARGET_FILE:tutti_cli> $<TARGET_FILE:insight_actor>)
    set_tests_properties(insight_${name}_large_pages PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                         ENVIRONMENT "TUTTI_IFACE=lo;${with_large_pages}")
  endforeach()
endif()

if(TUTTI_NVTX_INCLUDE)
  add_library(insight_profiler MODULE profiler.c)
  target_include_directories(insight_profiler SYSTEM PRIVATE ${TUTTI_NVTX_INCLUDE})
  set(profiler $<TARGET_FILE:insight_profiler>)
endif()
insight_script(nvtx ${profiler})
