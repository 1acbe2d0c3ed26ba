tutti_test(base_loop SOURCES loop.c LIBRARIES tutti_static test_faults)
target_include_directories(test_base_loop PRIVATE ${PROJECT_SOURCE_DIR}/src)

tutti_test(base_cores SOURCES cores.c LIBRARIES tutti_static)
target_include_directories(test_base_cores PRIVATE ${PROJECT_SOURCE_DIR}/src)

add_test(NAME base_layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers.sh ${CMAKE_COMMAND}
                                  ${PROJECT_SOURCE_DIR}/src/layers.cmake)
