# The tests run shell commands, with this build's programs first in PATH.
add_library(cli_shell STATIC shell.c)
target_include_directories(cli_shell PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(cli_shell PRIVATE BUILD_DIR="${PROJECT_BINARY_DIR}"
                                             SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                             SANITIZERS="${TUTTI_SANITIZE}")
target_link_libraries(cli_shell PUBLIC tutti_common)

foreach(name command manual run cleanup binding workload bench plan plot train recover install race)
  tutti_test(cli_${name} SOURCES ${name}.c LIBRARIES cli_shell)
  add_dependencies(test_cli_${name} installable examples)
endforeach()
tutti_test(cli_gone_before_init SOURCES gone_before_init.c LIBRARIES cli_shell)
add_executable(init_steps init_steps.c)
target_include_directories(init_steps PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(init_steps PRIVATE tutti)
add_dependencies(test_cli_gone_before_init init_steps tutti_cli)
tutti_test(cli_gpu SOURCES gpu.c LIBRARIES cli_shell LABELS gpu)
add_dependencies(test_cli_gpu installable examples)
add_dependencies(test_cli_plot plot_race)
add_dependencies(test_cli_run simulated_cuda)
