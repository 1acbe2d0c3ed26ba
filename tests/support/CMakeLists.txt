# The reference, test data and guard pages, which need nothing of the library.
add_library(test_reference STATIC data.c guard.c reference.c)
target_include_directories(test_reference PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                 ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_reference PUBLIC m)
# It shares nothing between threads, and is much of a test's work.
target_compile_options(test_reference PRIVATE -fno-sanitize=thread)

# What tests of the public API share.
add_library(test_support STATIC case.c case_layout.c memory.c ranks.c terms_case.c)
target_link_libraries(test_support PUBLIC test_reference tutti Threads::Threads ${CMAKE_DL_LIBS})

add_library(test_pretend OBJECT pretend.c)
target_include_directories(test_pretend PRIVATE ${PROJECT_SOURCE_DIR}/tests)

# For tests that kill, stop and delay ranks.
add_library(test_faults STATIC expect.c isolation.c jobs.c resources.c)
target_link_libraries(test_faults PUBLIC test_support)

add_library(test_resets STATIC resets.c)
target_link_libraries(test_resets PUBLIC test_reference Threads::Threads)

# Several hosts, made of network namespaces.
add_library(test_hosts STATIC hosts.c sysfs.c)
target_include_directories(test_hosts PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                                             ${PROJECT_SOURCE_DIR}/tests)
add_executable(with_hosts with_hosts.c)
target_link_libraries(with_hosts PRIVATE test_hosts)
add_library(test_jobs STATIC capture.c host_jobs.c)
target_link_libraries(test_jobs PUBLIC test_hosts test_faults)

# Every test program has this. Its signal handlers bypass the sanitizers.
add_library(test_stacks OBJECT timeout.c)
target_include_directories(test_stacks PRIVATE ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(test_stacks PRIVATE -fno-sanitize=all)
target_link_libraries(test_stacks PUBLIC ${CMAKE_DL_LIBS} rt)
tutti_test(support_timeout SOURCES timeout_test.c LIBRARIES test_support)
tutti_test(support_resets SOURCES resets_test.c LIBRARIES test_resets)

# A sanitizer must be the first to see a process's mappings.
if(NOT TUTTI_SANITIZE)
  add_library(large_pages MODULE large_pages.c)
  target_include_directories(large_pages PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                 ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(large_pages PRIVATE ${CMAKE_DL_LIBS})
  set(with_large_pages LD_PRELOAD=$<TARGET_FILE:large_pages> PARENT_SCOPE)
endif()
