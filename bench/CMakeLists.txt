# race_mpi.c is built by race_mpi.py, once for each MPI that it races.

# race_nccl loads the NCCL that its command line names, so it builds anywhere.
add_executable(race_nccl race_nccl.c library_copies.c matrix_product.c nccl_peer.c
                         private_variables.c race_operations.c race_options.c)
target_link_libraries(race_nccl PRIVATE tutti_common ${CMAKE_DL_LIBS})

add_executable(nccl_overhead nccl_overhead.c)
target_include_directories(nccl_overhead PRIVATE ${PROJECT_SOURCE_DIR}/compat/nccl)
target_link_libraries(nccl_overhead PRIVATE tutti_nccl tutti_common)
add_executable(plot_race plot_race.c)
target_link_libraries(plot_race PRIVATE tutti_common)
add_executable(race_socket race_socket.c)
target_link_libraries(race_socket PRIVATE tutti_common)
add_executable(recovery recovery.c)
target_link_libraries(recovery PRIVATE tutti_common)
add_executable(terms terms.c local_sum.c)
target_link_libraries(terms PRIVATE tutti_common)
