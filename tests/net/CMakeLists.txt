add_library(test_blocking STATIC blocking.c tap.c $<TARGET_OBJECTS:tt_net> $<TARGET_OBJECTS:tt_base>)
target_link_libraries(test_blocking PUBLIC test_reference OpenSSL::SSL Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(test_blocking PUBLIC ${PROJECT_SOURCE_DIR}/src)

foreach(name dials interfaces key nics sockets unauthenticated values)
  tutti_test(net_${name} SOURCES ${name}.c LIBRARIES test_blocking test_hosts LABELS net)
endforeach()

# Compiled with the rest, so that it is linted and cannot rot where clang is absent.
add_library(fuzz_net OBJECT fuzz_net.c)
target_link_libraries(fuzz_net PRIVATE tt_net)

# The script makes a build of its own, so a sanitizer's build would only repeat it.
if(NOT TUTTI_SANITIZE)
  set(fuzzed base/descriptor base/error base/system base/text net/auth_message net/contact
             net/filter net/handshake net/ip net/secret net/socket net/tls)
  list(TRANSFORM fuzzed REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.c")
  add_test(NAME net_fuzz COMMAND ../support/fuzz.sh 50000 fuzz_net.seeds fuzz_net.c ${fuzzed}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(net_fuzz PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS net)
endif()
