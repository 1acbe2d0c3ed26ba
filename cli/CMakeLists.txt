# What the command, the examples and the races share. All are clients of tutti.h alone.
add_library(tutti_common STATIC common/binding.c common/cuda.c common/fail.c common/operation.c
                                common/parse.c common/pattern.c common/plot.c
                                common/json.c common/sampling.c common/workload.c)
target_include_directories(tutti_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tutti_common PUBLIC tutti cuda_loader Threads::Threads m)

add_executable(tutti_cli main.c)
target_sources(tutti_cli PRIVATE run/children.c run/command.c run/environment.c run/events.c run/job.c
                                 run/outcome.c run/spawn.c run/supervisor.c)
target_sources(tutti_cli PRIVATE bench/command.c bench/memory.c bench/options.c bench/output.c
                                 bench/progress.c bench/sweep.c)
target_sources(tutti_cli PRIVATE plan/command.c plan/options.c)
target_sources(tutti_cli PRIVATE status/analysis.c status/command.c status/job.c status/json.c
                                 status/table.c)
target_sources(tutti_cli PRIVATE doctor/cluster.c doctor/command.c doctor/diagnostics.c
                                 doctor/gpus.c doctor/links.c doctor/machine.c doctor/self_test.c
                                 doctor/table.c)
target_sources(tutti_cli PRIVATE doctor/gpu_rank.c doctor/gpu_report.c doctor/gpu_test.c
                                 doctor/options.c doctor/test_job.c)
target_sources(tutti_cli PRIVATE help/command.c help/manual.c)
set_target_properties(tutti_cli PROPERTIES OUTPUT_NAME tutti)
target_link_libraries(tutti_cli PRIVATE tutti_common)
# `tutti run --nccl` preloads it.
add_dependencies(tutti_cli tutti_nccl)

# The command writes its own man page, so only a build whose programs run here as they are has one.
if(NOT CMAKE_CROSSCOMPILING AND NOT TUTTI_SANITIZE AND NOT SKBUILD)
  add_custom_command(TARGET tutti_cli POST_BUILD COMMAND tutti_cli help --man > tutti.1
                     BYPRODUCTS tutti.1)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tutti.1 DESTINATION share/man/man1)
endif()
