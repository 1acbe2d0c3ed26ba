tutti_test(host_duets SOURCES duets.c LIBRARIES test_support)
# Not every processor's best instruction set plays duets.
add_test(NAME host_duets_portable COMMAND test_host_duets)
set_tests_properties(host_duets_portable PROPERTIES TIMEOUT 600 ENVIRONMENT
                                                   "TUTTI_IFACE=lo;TUTTI_ISA=portable")

tutti_model_test(host_model_loan loan.pml)
