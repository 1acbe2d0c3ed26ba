foreach(name algorithms arguments collectives footprint large lists property send_recv settings
             shared_memory sizes terms wrap_around)
  tutti_test(api_${name} SOURCES ${name}.c LIBRARIES test_support)
  tutti_test_over_networks(api_${name})
endforeach()
target_link_libraries(test_api_terms PRIVATE test_faults)
target_link_libraries(test_api_footprint PRIVATE test_pretend)
set_tests_properties(api_large PROPERTIES LABELS large)
tutti_test_exhaustive(api_large)
get_directory_property(large TESTS)
list(FILTER large INCLUDE REGEX ^api_large)
set_tests_properties(${large} PROPERTIES RESOURCE_LOCK gigabytes)
tutti_test_busy(${large})

find_program(TUTTI_CXX NAMES c++ clang++)
add_test(NAME api_header_in_cxx
         COMMAND ${TUTTI_CXX} -std=c++11 -pedantic-errors -Wall -Wextra -Werror -fsyntax-only
                 -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/header.cpp)
if(NOT TUTTI_CXX)
  message(STATUS "No C++ compiler: tutti.h will not be tested as C++")
  set_tests_properties(api_header_in_cxx PROPERTIES DISABLED ON)
endif()
