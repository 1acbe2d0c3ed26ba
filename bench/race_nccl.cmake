# It loads the NCCL that its command line names, so it builds anywhere.
add_executable(race_nccl ${CMAKE_CURRENT_LIST_DIR}/race_nccl.c)
target_link_libraries(race_nccl PRIVATE tutti_common)
