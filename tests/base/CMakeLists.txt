tutti_test(base_loop SOURCES loop.c LIBRARIES tutti_static test_faults)
target_include_directories(test_base_loop PRIVATE ${PROJECT_SOURCE_DIR}/src)
