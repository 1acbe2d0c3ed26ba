# These keep many polling ranks busy, which slow each other down if too many run at once.
set(sweeps api_algorithms api_collectives api_shared_memory api_sizes api_wrap_around comm_groups
           health_allocations)

# tutti_test_busy(NAME...) makes tests take half of the six places of `make test`.
function(tutti_test_busy)
  if(NOT TUTTI_SANITIZE)
    set_tests_properties(${ARGN} PROPERTIES PROCESSORS 3)
  endif()
endfunction()

# tutti_test(NAME SOURCES ... LIBRARIES ... [LABELS ...]) builds and registers one test program.
# A test that cannot run here prints why and exits with 77.
function(tutti_test name)
  cmake_parse_arguments(test "" "" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  add_executable(test_${name} ${test_SOURCES})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE ${test_LIBRARIES} test_stacks Threads::Threads m)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS "${test_LABELS}"
                                          ENVIRONMENT TUTTI_IFACE=lo)
  if(name IN_LIST sweeps)
    tutti_test_busy(${name})
  endif()
endfunction()

# tutti_test_exhaustive(NAME...) leaves tests to `make test-all`.
function(tutti_test_exhaustive)
  set_property(TEST ${ARGN} APPEND PROPERTY LABELS exhaustive)
endfunction()

# tutti_test_starts_early(NAME...) is for long tests that mostly sleep, while the others run.
function(tutti_test_starts_early)
  set_tests_properties(${ARGN} PROPERTIES COST 1000)
endfunction()

# tutti_test_over_networks(NAME [COMMAND ...]) runs a test again with every pair of ranks on TCP, on
# libfabric, and on uneven, interleaved machines. The last also runs TCP's code, so a sanitizer's
# build leaves out the first, and keeps the second for the tests that stress a transport.
function(tutti_test_over_networks name)
  set(over_tcp TUTTI_TRANSPORT=tcp)
  set(over_fabric TUTTI_TRANSPORT=fabric FI_PROVIDER=tcp)
  # rxm clears 85 MiB for each communicator, which is no part of Tutti's footprint, takes seconds
  # under TSan, and adds up to minutes in a sweep. The other tests leave its settings alone.
  if(TUTTI_SANITIZE STREQUAL thread OR name STREQUAL api_footprint)
    list(APPEND over_fabric FI_OFI_RXM_ENABLE_PASSTHRU=1)
  elseif(name STREQUAL health_allocations)
    list(APPEND over_fabric FI_OFI_RXM_MSG_RX_SIZE=128)
  endif()
  set(over_machines TEST_MACHINES=abaac)
  set(command ${ARGN})
  if(NOT command)
    set(command test_${name})
  endif()
  set(transport_tests api_send_recv comm_requests comm_split health_abort health_dead
                      health_transfers tagged_faults tagged_matching tagged_threads)
  if(TUTTI_SANITIZE AND NOT name IN_LIST transport_tests)
    list(REMOVE_ITEM networks fabric)
  endif()
  # Minutes each, for threads that other tests start too.
  if(TUTTI_SANITIZE STREQUAL thread AND name IN_LIST sweeps)
    return()
  endif()
  # What `make test` runs. The rest is labelled exhaustive.
  set(quick_networks machines)
  if(name MATCHES "^(api_large|api_wrap_around|health_system)$")
    set(quick_networks "")
  elseif(name MATCHES "^(api_send_recv|health_dead|health_transfers)$")
    list(APPEND quick_networks tcp fabric)
  elseif(name IN_LIST transport_tests)
    list(APPEND quick_networks tcp)
  endif()
  foreach(network ${networks})
    add_test(NAME ${name}_over_${network} COMMAND ${command})
    set_tests_properties(${name}_over_${network} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                         LABELS over_${network} ENVIRONMENT "TUTTI_IFACE=lo;${over_${network}}")
    if(name IN_LIST sweeps OR network STREQUAL fabric)
      tutti_test_busy(${name}_over_${network})
    endif()
    if(NOT network IN_LIST quick_networks)
      tutti_test_exhaustive(${name}_over_${network})
    endif()
  endforeach()
endfunction()

# tutti_model_test(NAME FILE) checks a Spin model. It uses nothing that this build makes.
function(tutti_model_test name file)
  if(NOT TUTTI_SANITIZE)
    add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/support/check_model.sh
                                  ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_C_COMPILER})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS model)
  endif()
endfunction()

# ctest reads this before it starts any test, so that none uses the user's own key or secret.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/environment.cmake
     "set(ENV{XDG_CONFIG_HOME} [[${CMAKE_CURRENT_BINARY_DIR}/config]])\n"
     "unset(ENV{TUTTI_SECRET})\n")
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/environment.cmake)

set(networks machines)
if(NOT TUTTI_SANITIZE)
  list(APPEND networks tcp)
endif()
find_library(TUTTI_LIBFABRIC fabric)
if(TUTTI_FABRIC AND TUTTI_FABRIC_HEADERS AND TUTTI_LIBFABRIC)
  list(APPEND networks fabric)
endif()

set(suites support base reduce plan net shm control bootstrap stats transport host gpu health tagged
           comm api cli doctor nccl package)
if(TUTTI_SANITIZE STREQUAL thread)
  # These start no thread.
  list(REMOVE_ITEM suites reduce plan)
endif()
foreach(suite ${suites})
  add_subdirectory(${suite})
endforeach()
