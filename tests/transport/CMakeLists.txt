add_library(test_traffic STATIC traffic.c)
target_link_libraries(test_traffic PUBLIC test_support ${CMAKE_DL_LIBS})

foreach(name breaks communicators connections partial_io)
  tutti_test(transport_${name} SOURCES ${name}.c sockets.c LIBRARIES test_traffic)
endforeach()
tutti_test_starts_early(transport_breaks transport_communicators)
target_include_directories(test_transport_breaks PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(test_transport_communicators PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_transport_breaks PRIVATE test_resets)
target_link_libraries(test_transport_communicators PRIVATE test_faults)

tutti_test(transport_resets SOURCES resets.c sockets.c LIBRARIES test_traffic test_resets)
set_property(TEST transport_resets APPEND PROPERTY ENVIRONMENT TUTTI_TRANSPORT=tcp)

tutti_test(transport_nic_jobs SOURCES nic_jobs.c LIBRARIES tutti_static test_jobs LABELS hosts)

set(fuzz_targets frames)
set(fuzzed_frames tcp/budget.c tcp/conn.c tcp/pair.c tcp/stripe.c)
set(fuzzed_packets fabric/fetch.c fabric/receive.c fabric/restart.c)

if(fabric IN_LIST networks)
  tutti_test(transport_rdma_nics SOURCES rdma_nics.c LIBRARIES tutti_static test_hosts LABELS hosts)
  target_include_directories(test_transport_rdma_nics SYSTEM PRIVATE ${TUTTI_FABRIC_HEADERS})
  add_test(NAME transport_resets_over_fabric COMMAND test_transport_resets)
  set_tests_properties(transport_resets_over_fabric PROPERTIES TIMEOUT 600 LABELS over_fabric
                       ENVIRONMENT "TUTTI_IFACE=lo;TUTTI_TRANSPORT=fabric;FI_PROVIDER=tcp")
  list(APPEND fuzz_targets packets)
  add_library(strict_provider MODULE strict_provider.c strict_memory.c strict_nic.c
                                     strict_transfers.c)
  target_include_directories(strict_provider PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                     ${PROJECT_SOURCE_DIR}/src ..)
  target_include_directories(strict_provider SYSTEM PRIVATE ${TUTTI_FABRIC_HEADERS})
  target_compile_definitions(strict_provider PRIVATE REAL_LIBFABRIC="${TUTTI_LIBFABRIC}")
  target_link_options(strict_provider PRIVATE LINKER:-soname,libfabric.so.1)
  tutti_test(transport_fabric SOURCES fabric.c LIBRARIES test_traffic)
  # With the static library, whose lanes it drives and whose calls the linker can redirect.
  tutti_test(transport_gpudirect SOURCES gpudirect.c gpudirect_rank.c
             LIBRARIES tutti_static test_support)
  target_include_directories(test_transport_gpudirect
                             PRIVATE $<TARGET_PROPERTY:tt_transport,INCLUDE_DIRECTORIES>)
  target_link_options(test_transport_gpudirect PRIVATE LINKER:--wrap=tt_fabric_endpoint_open
                      LINKER:--wrap=tt_pci_distance_between)
  foreach(test test_transport_fabric test_transport_gpudirect)
    target_compile_definitions(${test} PRIVATE STRICT_PROVIDER="$<TARGET_FILE:strict_provider>")
    add_dependencies(${test} strict_provider)
  endforeach()
  if(TUTTI_SANITIZE STREQUAL thread)
    message(STATUS "transport_fabric is too slow under TSan; the over_fabric tests run its threads")
    set_tests_properties(transport_fabric PROPERTIES DISABLED ON)
    tutti_test_exhaustive(transport_resets_over_fabric)
  endif()
else()
  add_test(NAME transport_fabric COMMAND sh -c "echo skipped: this build has no libfabric; exit 77")
  set_tests_properties(transport_fabric PROPERTIES SKIP_RETURN_CODE 77)
endif()

# Compiled with the rest, so that they are linted and cannot rot where clang is absent.
list(TRANSFORM fuzz_targets REPLACE ".+" "fuzz_\\0.c" OUTPUT_VARIABLE fuzz_sources)
tutti_test(transport_overtaken SOURCES overtaken.c LIBRARIES tutti_static)
target_include_directories(test_transport_overtaken PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_options(test_transport_overtaken PRIVATE LINKER:--wrap=tt_remote_note_reconnect)

add_library(fuzz_transport OBJECT fuzz_lanes.c ${fuzz_sources})
target_include_directories(fuzz_transport PRIVATE .. $<TARGET_PROPERTY:tt_transport,INCLUDE_DIRECTORIES>)

# These use nothing that this build makes, so a sanitizer's build would only repeat them.
if(TUTTI_SANITIZE)
  return()
endif()

foreach(model credits fetch goodbye lane resend slots)
  tutti_model_test(transport_model_${model} ${model}.pml)
endforeach()

# What reading never reaches stays unresolved, and would crash if it did.
foreach(name ${fuzz_targets})
  list(TRANSFORM fuzzed_${name} PREPEND ${PROJECT_SOURCE_DIR}/src/transport/)
  add_test(NAME transport_fuzz_${name}
           COMMAND ../support/fuzz.sh 100000 fuzz_${name}.seeds fuzz_${name}.c fuzz_lanes.c
                   ${PROJECT_SOURCE_DIR}/src/transport/remote_lane.c
                   ${PROJECT_SOURCE_DIR}/src/transport/remote_resend.c ${fuzzed_${name}} -I..
                   -idirafter${TUTTI_FABRIC_HEADERS} -no-pie -Wl,--unresolved-symbols=ignore-all
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(transport_fuzz_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()

tutti_test(transport_numa SOURCES numa.c LIBRARIES test_support)
target_include_directories(test_transport_numa PRIVATE ${PROJECT_SOURCE_DIR}/src)
