tutti_test(stats_counters SOURCES counters.c LIBRARIES test_support)

add_executable(stats_scripted_rank scripted_rank.c)
target_include_directories(stats_scripted_rank PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(stats_scripted_rank PRIVATE tutti Threads::Threads)
add_dependencies(stats_scripted_rank tutti_cli)

find_program(TUTTI_PYTHON3 python3)
function(stats_script name)
  add_test(NAME stats_${name}
           COMMAND ${TUTTI_PYTHON3} -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py
                   $<TARGET_FILE:tutti_cli> $<TARGET_FILE:stats_scripted_rank> ${ARGN})
  set_tests_properties(stats_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                                                  ENVIRONMENT TUTTI_IFACE=lo)
endfunction()

stats_script(tracing)
stats_script(status)
stats_script(lateness)
# Beside other tests, any rank may wait so long for a core that it really is the last.
set_tests_properties(stats_lateness PROPERTIES RUN_SERIAL ON)
if(NOT TUTTI_SANITIZE)
  stats_script(long_trace)
  # These map parts of files.
  foreach(name tracing status lateness)
    add_test(NAME stats_${name}_large_pages
             COMMAND ${TUTTI_PYTHON3} -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py
                     $<TARGET_FILE:tutti_cli> $<TARGET_FILE:stats_scripted_rank>)
    set_tests_properties(stats_${name}_large_pages PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                         ENVIRONMENT "TUTTI_IFACE=lo;${with_large_pages}")
  endforeach()
  set_tests_properties(stats_lateness_large_pages PROPERTIES RUN_SERIAL ON)
endif()

if(TUTTI_NVTX_INCLUDE)
  add_library(stats_profiler MODULE profiler.c)
  target_include_directories(stats_profiler SYSTEM PRIVATE ${TUTTI_NVTX_INCLUDE})
  set(profiler $<TARGET_FILE:stats_profiler>)
endif()
stats_script(nvtx ${profiler})
