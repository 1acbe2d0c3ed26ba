tutti_test(host_pair_pipeline SOURCES pair_pipeline.c LIBRARIES test_support)
# Not every processor's best instruction set has the fused kernels.
add_test(NAME host_pair_pipeline_portable COMMAND test_host_pair_pipeline)
set_tests_properties(host_pair_pipeline_portable PROPERTIES TIMEOUT 600
                     ENVIRONMENT "TUTTI_IFACE=lo;TUTTI_ISA=portable")

tutti_model_test(host_model_zcopy zcopy.pml)
