add_library(trainer STATIC trainer.c)
target_link_libraries(trainer PUBLIC tutti_common)
# The model's sums may be reordered, so that they vectorise: all ranks still run the same code.
# Sanitizers would make these loops, over arrays of fixed size, ten times slower.
target_compile_options(trainer PRIVATE -O3 -ffast-math -fno-sanitize=all)

if(TUTTI_NVCC)
  set(kernel ${CMAKE_CURRENT_BINARY_DIR}/model_kernel.fatbin)
  add_custom_command(
    OUTPUT ${kernel}
    COMMAND ${TUTTI_NVCC} --fatbin ${TUTTI_NVCC_TARGETS} -o ${kernel}
            ${CMAKE_CURRENT_SOURCE_DIR}/model_kernel.cu
    DEPENDS model_kernel.cu model.h
    VERBATIM)
  target_sources(trainer PRIVATE ${kernel})
  set_source_files_properties(trainer.c PROPERTIES OBJECT_DEPENDS ${kernel}
                                                   COMPILE_DEFINITIONS KERNEL_FILE="${kernel}")
endif()

add_custom_target(examples)
foreach(example train elastic)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE trainer)
  add_dependencies(examples ${example})
endforeach()
