foreach(name groups requests split)
  tutti_test(comm_${name} SOURCES ${name}.c LIBRARIES test_support)
  tutti_test_over_networks(comm_${name})
endforeach()

# With the static library, whose calls the linker can redirect.
tutti_test(comm_unreached SOURCES unreached.c LIBRARIES tutti_static test_faults LABELS faults)
target_link_options(test_comm_unreached PRIVATE LINKER:--wrap=accept4)
