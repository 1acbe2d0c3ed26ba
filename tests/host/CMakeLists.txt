tutti_test(host_pair_pipeline SOURCES pair_pipeline.c LIBRARIES test_support)
# Not every processor's best instruction set has the fused kernels.
add_test(NAME host_pair_pipeline_portable COMMAND test_host_pair_pipeline)
set_tests_properties(host_pair_pipeline_portable PROPERTIES TIMEOUT 600
                     ENVIRONMENT "TUTTI_IFACE=lo;TUTTI_ISA=portable")

tutti_test(host_channels SOURCES channels.c LIBRARIES test_support test_pretend)
target_include_directories(test_host_channels PRIVATE ${PROJECT_SOURCE_DIR}/src)

# ThreadSanitizer does not see how GNU's runtime synchronizes.
find_package(OpenMP QUIET COMPONENTS C)
if(OpenMP_C_FOUND AND NOT TUTTI_SANITIZE STREQUAL thread)
  tutti_test(host_openmp SOURCES openmp.c LIBRARIES test_support test_pretend OpenMP::OpenMP_C)
  target_include_directories(test_host_openmp PRIVATE ${PROJECT_SOURCE_DIR}/src)
  set_target_properties(test_host_openmp PROPERTIES ENABLE_EXPORTS ON)
  tutti_test_busy(host_openmp)
endif()

tutti_model_test(host_model_offers offers.pml)
tutti_model_test(host_model_zcopy zcopy.pml)
