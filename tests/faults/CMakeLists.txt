add_library(test_faults STATIC census.c expect.c isolation.c scene.c)
target_link_libraries(test_faults PUBLIC test_support)

foreach(name abort circle dead dev_shm family fork fork_memory init machine mismatch mismatch_groups
             overlay shrink slow transfers version)
  tutti_test(faults_${name} SOURCES ${name}.c LIBRARIES test_faults LABELS faults)
endforeach()
foreach(name abort allocations circle dead dev_shm family fork init machine mismatch mismatch_groups
             shrink slow transfers version)
  tutti_test_over_networks(faults_${name})
endforeach()
target_include_directories(test_faults_circle PRIVATE ${PROJECT_SOURCE_DIR}/src)

foreach(name descriptions skips)
  tutti_test(faults_${name} SOURCES ${name}.c LIBRARIES test_faults LABELS faults)
  tutti_test_over_networks(faults_${name})
endforeach()

# glibc counts the free blocks in a thread's cache as used, which would look like a leak.
if(NOT TUTTI_SANITIZE)
  list(TRANSFORM networks PREPEND faults_machine_over_ OUTPUT_VARIABLE over_networks)
  set_property(TEST faults_machine ${over_networks}
               APPEND PROPERTY ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
endif()

# With the static library, whose calls the linker can redirect.
tutti_test(faults_allocations SOURCES allocations.c LIBRARIES tutti_static test_faults LABELS faults)
foreach(function malloc calloc realloc aligned_alloc memfd_create mmap pthread_create)
  target_link_options(test_faults_allocations PRIVATE LINKER:--wrap=${function})
endforeach()
tutti_test(faults_unreached SOURCES unreached.c LIBRARIES tutti_static test_faults LABELS faults)
target_link_options(test_faults_unreached PRIVATE LINKER:--wrap=accept4)

# The library again, with another version number in the one file that compares them.
set(segment_source ${PROJECT_SOURCE_DIR}/src/shm/segment.c)
add_library(other_version MODULE ${segment_source})
target_include_directories(other_version PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(other_version PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/other_version.h)
target_link_libraries(other_version PRIVATE tutti_static)
target_link_options(other_version PRIVATE LINKER:-u,tutti_init_rank LINKER:-Bsymbolic)
set_target_properties(other_version PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(test_faults_version PRIVATE OTHER_LIBRARY="$<TARGET_FILE:other_version>")
target_link_libraries(test_faults_version PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(test_faults_version other_version)

add_executable(chaos chaos.c chaos_calls.c chaos_director.c chaos_placement.c chaos_rank.c
                     chaos_script.c)
target_link_libraries(chaos PRIVATE test_faults test_hosts)
add_test(NAME faults_chaos COMMAND chaos 40)
set_tests_properties(faults_chaos PROPERTIES TIMEOUT 600 LABELS faults)
tutti_test_over_networks(faults_chaos chaos 40)
