# Shared by the command, libnccl, the examples and the benchmarks. libtutti has its own loader.
add_library(cuda_loader STATIC cuda_loader.c)
target_include_directories(cuda_loader PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cuda_loader PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
