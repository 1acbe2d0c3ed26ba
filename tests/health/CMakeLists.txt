foreach(name abort attributes cycle dead descriptions mismatch mismatch_groups root_cause shrink
             skips slow system transfers)
  tutti_test(health_${name} SOURCES ${name}.c LIBRARIES test_faults LABELS faults)
  tutti_test_over_networks(health_${name})
endforeach()
target_include_directories(test_health_cycle PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(test_health_shrink PRIVATE ${PROJECT_SOURCE_DIR}/src)
tutti_test(health_liveness SOURCES liveness.c LIBRARIES test_faults LABELS faults)
tutti_test(health_partitions SOURCES partitions.c LIBRARIES test_jobs LABELS hosts)
tutti_model_test(health_model_agreement agreement.pml)

# glibc counts the free blocks in a thread's cache as used, which would look like a leak.
if(NOT TUTTI_SANITIZE)
  list(TRANSFORM networks PREPEND health_system_over_ OUTPUT_VARIABLE over_networks)
  set_property(TEST health_system ${over_networks}
               APPEND PROPERTY ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
endif()

# With the static library, whose calls the linker can redirect.
tutti_test(health_allocations SOURCES allocations.c LIBRARIES tutti_static test_faults LABELS faults)
tutti_test_over_networks(health_allocations)
foreach(function malloc calloc realloc aligned_alloc memfd_create mmap pthread_create)
  target_link_options(test_health_allocations PRIVATE LINKER:--wrap=${function})
endforeach()

add_executable(chaos chaos.c chaos_calls.c chaos_injector.c chaos_joins.c chaos_placement.c
                     chaos_rank.c chaos_resets.c chaos_schedule.c)
target_link_libraries(chaos PRIVATE test_faults test_hosts test_resets)
add_test(NAME health_chaos COMMAND chaos 40)
set_tests_properties(health_chaos PROPERTIES TIMEOUT 600 LABELS faults)
tutti_test_over_networks(health_chaos chaos 40)
