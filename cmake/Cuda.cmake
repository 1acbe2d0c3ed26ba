# Sets TUTTI_NVCC to nvcc's path and TUTTI_CUDA_HEADERS to the folder of its toolkit's cuda.h, or
# both to a false value if the build is for the host only.
option(TUTTI_CUDA "Build the GPU kernels if nvcc is found" ON)
if(TUTTI_CUDA)
  find_program(TUTTI_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
                               PATH_SUFFIXES bin)
else()
  set(TUTTI_NVCC OFF)
endif()
if(TUTTI_NVCC)
  message(STATUS "GPU kernels: built with ${TUTTI_NVCC}")
  file(REAL_PATH ${TUTTI_NVCC} nvcc_target)
  cmake_path(GET nvcc_target PARENT_PATH nvcc_folder)
  find_path(TUTTI_CUDA_HEADERS cuda.h HINTS ${nvcc_folder}/../include)
else()
  set(TUTTI_CUDA_HEADERS OFF)
  message(STATUS "GPU kernels: none, so this build serves host memory only")
endif()

set(TUTTI_NVCC_TARGETS "-gencode=arch=compute_80,code=[sm_80,compute_80]"
                       "-gencode=arch=compute_90,code=[sm_90,compute_90]")
