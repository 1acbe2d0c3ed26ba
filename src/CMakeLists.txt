set(system_libraries OpenSSL::SSL Threads::Threads ${CMAKE_DL_LIBS} m)

# Each folder is one layer, compiled once for both the shared and the static library.
function(tutti_layer name)
  add_library(tt_${name} OBJECT ${ARGN})
  target_include_directories(tt_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(tt_${name} PRIVATE -fno-semantic-interposition -fno-plt)
  target_link_libraries(tt_${name} PUBLIC ${system_libraries})
endfunction()

include(layers.cmake)
list(FILTER TUTTI_LAYERS EXCLUDE REGEX /)
foreach(layer ${TUTTI_LAYERS})
  add_subdirectory(${layer})
  list(APPEND layer_objects $<TARGET_OBJECTS:tt_${layer}>)
endforeach()

file(GLOB_RECURSE checked CONFIGURE_DEPENDS *.[ch] *.cu *.cuh)
add_custom_command(
  OUTPUT layers.stamp
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${CMAKE_CURRENT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake
  COMMAND ${CMAKE_COMMAND} -E touch layers.stamp
  DEPENDS layers.cmake ${checked}
  COMMENT "Checking that no include points up"
  VERBATIM)
add_custom_target(check_layers DEPENDS layers.stamp)

add_library(tutti SHARED ${layer_objects})
add_library(tutti_static STATIC ${layer_objects})
foreach(library tutti tutti_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:include>)
  target_link_libraries(${library} PRIVATE ${system_libraries})
  add_dependencies(${library} check_layers)
endforeach()

set(symbol_map ${CMAKE_CURRENT_SOURCE_DIR}/tutti.map)
set_target_properties(tutti_static PROPERTIES OUTPUT_NAME tutti)
set_target_properties(tutti PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                                       LINK_DEPENDS ${symbol_map})
# The library's threads and fork handlers must outlive a dlclose.
target_link_options(tutti PRIVATE LINKER:--version-script=${symbol_map} LINKER:-z,nodelete
                                  LINKER:-Bsymbolic-functions)
