add_library(test_hosts STATIC hosts.c)
target_include_directories(test_hosts PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                                             ${PROJECT_SOURCE_DIR}/tests)

add_executable(with_hosts with_hosts.c)
target_link_libraries(with_hosts PRIVATE test_hosts)

add_library(test_jobs STATIC capture.c jobs.c)
target_link_libraries(test_jobs PUBLIC test_hosts test_faults)

foreach(name addresses confined cuts identity keys openssl)
  tutti_test(hosts_${name} SOURCES ${name}.c LIBRARIES test_jobs LABELS hosts)
endforeach()
target_compile_definitions(test_hosts_confined PRIVATE TUTTI_PROGRAM="$<TARGET_FILE:tutti_cli>")
add_dependencies(test_hosts_confined tutti_cli)

# With the static library, which can read the secret out of an id.
tutti_test(hosts_strangers SOURCES strangers.c LIBRARIES tutti_static test_jobs LABELS hosts)
