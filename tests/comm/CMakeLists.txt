foreach(name groups requests split)
  tutti_test(comm_${name} SOURCES ${name}.c LIBRARIES test_support)
  tutti_test_over_networks(comm_${name})
endforeach()

add_library(test_grow_steps STATIC grow_steps.c)
target_include_directories(test_grow_steps PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_grow_steps PUBLIC tutti_static test_faults)
foreach(name grow grow_faults)
  tutti_test(comm_${name} SOURCES ${name}.c LIBRARIES test_grow_steps LABELS faults)
  tutti_test_over_networks(comm_${name})
endforeach()
target_link_options(test_comm_grow_faults PRIVATE LINKER:--wrap=tt_comm_issue)
tutti_test(comm_grow_hosts SOURCES grow_hosts.c LIBRARIES test_grow_steps test_hosts LABELS hosts)

# With the static library, whose calls the linker can redirect.
tutti_test(comm_unreached SOURCES unreached.c LIBRARIES tutti_static test_faults LABELS faults)
target_link_options(test_comm_unreached PRIVATE LINKER:--wrap=accept4)
tutti_model_test(comm_model_grow grow.pml)
