# Nobody ships a sanitized build. The Python package's installs are tested by `make test-python`.
if(TUTTI_SANITIZE)
  return()
endif()

add_test(NAME package_abi COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/abi.sh $<TARGET_FILE:tutti>)
tutti_test(package_deb SOURCES deb.c LIBRARIES cli_shell)
add_dependencies(test_package_deb installable)
