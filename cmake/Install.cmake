# Every installed path is relative to the prefix, so the whole tree may be moved.
include(CMakePackageConfigHelpers)

add_custom_target(installable DEPENDS tutti tutti_static tutti_nccl tutti_cli)

set_target_properties(tutti_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS tutti_cli DESTINATION bin)

# A wheel holds what running needs, and cannot hold links.
if(SKBUILD)
  set_property(TARGET tutti PROPERTY VERSION)
  install(TARGETS tutti LIBRARY DESTINATION lib NAMELINK_SKIP)
  return()
endif()

set(package_dir lib/cmake/tutti)
configure_file(cmake/tutti.pc.in tutti.pc @ONLY)
write_basic_package_version_file(tutti-config-version.cmake COMPATIBILITY SameMajorVersion)

install(TARGETS tutti tutti_static EXPORT tutti-targets DESTINATION lib)
install(FILES include/tutti.h include/tutti_mpi.h DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/tutti RENAME copyright)
install(FILES ${PROJECT_BINARY_DIR}/tutti.pc DESTINATION lib/pkgconfig)
install(EXPORT tutti-targets NAMESPACE tutti:: DESTINATION ${package_dir})
install(FILES cmake/tutti-config.cmake ${PROJECT_BINARY_DIR}/tutti-config-version.cmake
        DESTINATION ${package_dir})

include(${CMAKE_CURRENT_LIST_DIR}/Package.cmake)
