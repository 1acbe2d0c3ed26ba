tutti_test(bootstrap_init SOURCES init.c LIBRARIES test_support)
tutti_test_over_networks(bootstrap_init)
foreach(name init_faults version)
  tutti_test(bootstrap_${name} SOURCES ${name}.c LIBRARIES test_faults LABELS faults)
  tutti_test_over_networks(bootstrap_${name})
endforeach()

# The library again, with another version number in the one file that compares them.
set(segment_source ${PROJECT_SOURCE_DIR}/src/shm/segment.c)
add_library(other_version MODULE ${segment_source})
target_include_directories(other_version PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(other_version PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/other_version.h)
target_link_libraries(other_version PRIVATE tutti_static)
target_link_options(other_version PRIVATE LINKER:-u,tutti_init_rank LINKER:-Bsymbolic)
set_target_properties(other_version PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(test_bootstrap_version PRIVATE OTHER_LIBRARY="$<TARGET_FILE:other_version>")
target_link_libraries(test_bootstrap_version PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(test_bootstrap_version other_version)

foreach(name addresses identity keys loopback_only openssl)
  tutti_test(bootstrap_${name} SOURCES ${name}.c LIBRARIES test_jobs LABELS hosts)
endforeach()
target_compile_definitions(test_bootstrap_loopback_only
                           PRIVATE TUTTI_PROGRAM="$<TARGET_FILE:tutti_cli>")
add_dependencies(test_bootstrap_loopback_only tutti_cli)

# With the static library, which can read the secret out of an id.
tutti_test(bootstrap_unauthenticated SOURCES unauthenticated.c LIBRARIES tutti_static test_jobs
           LABELS hosts)

tutti_test(bootstrap_init_with SOURCES init_with.c LIBRARIES test_support)
tutti_test(bootstrap_pmi SOURCES pmi.c LIBRARIES test_support)
tutti_test(bootstrap_variables SOURCES variables.c ../support/ranks.c LIBRARIES tutti_static)
tutti_test(bootstrap_pmix_api SOURCES pmix_api.c)
foreach(target test_bootstrap_variables test_bootstrap_pmix_api)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/src)
endforeach()

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(PMIX QUIET pmix)
endif()
if(PMIX_FOUND)
  target_include_directories(test_bootstrap_pmix_api SYSTEM PRIVATE ${PMIX_INCLUDE_DIRS})
  target_compile_definitions(test_bootstrap_pmix_api PRIVATE HAVE_PMIX)
endif()

add_executable(bootstrap_rank rank.c)
target_include_directories(bootstrap_rank PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(bootstrap_rank PRIVATE tutti)
add_dependencies(bootstrap_rank tutti_cli with_hosts)

function(launcher_test name script)
  add_test(NAME bootstrap_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(bootstrap_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                       ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR};SOURCE=${PROJECT_SOURCE_DIR}")
endfunction()

launcher_test(master_addr master_addr.sh)
# A plain MPI program cannot link to a sanitized library, and PMIx itself leaks and is not
# instrumented. The tests above cover the same code of ours, but for the calls to PMIx.
if(NOT TUTTI_SANITIZE)
  foreach(mpi openmpi mpich)
    foreach(source debian conda)
      foreach(place one_machine two_machines)
        launcher_test(${mpi}_${source}_${place} mpirun.sh ${mpi} ${source} ${place})
        if(source STREQUAL conda)
          tutti_test_exhaustive(bootstrap_${mpi}_${source}_${place})
        endif()
      endforeach()
    endforeach()
  endforeach()
  launcher_test(srun srun.sh)
  launcher_test(torchrun torchrun.sh)
  launcher_test(srun_torchrun srun.sh torchrun)
  set_tests_properties(bootstrap_torchrun bootstrap_srun_torchrun PROPERTIES LABELS torch)
  tutti_test_exhaustive(bootstrap_srun bootstrap_srun_torchrun)
endif()
