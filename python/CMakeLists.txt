# The Python package. A wheel's build installs it. Any other build that finds Python assembles it in
# <build>/python, a folder for PYTHONPATH.
option(TUTTI_PYTHON "Build the Python package if Python 3.11 or later is found" ON)
if(SKBUILD)
  set(required REQUIRED)
elseif(NOT TUTTI_PYTHON OR TUTTI_SANITIZE)
  return()
endif()
find_package(Python 3.11 ${required} COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/tutti)
Python_add_library(tutti_python MODULE extension/accumulator.c extension/backend_allreduce.c
                                       extension/fast_path.c extension/handle.c extension/issue.c
                                       extension/module.c extension/parts.c extension/tensor.c
                                       extension/transfer.c extension/view.c extension/wait.c)
target_link_libraries(tutti_python PRIVATE tutti Threads::Threads)
set_target_properties(tutti_python PROPERTIES OUTPUT_NAME _core SUFFIX .abi3.so
                                              C_VISIBILITY_PRESET hidden
                                              LIBRARY_OUTPUT_DIRECTORY ${package}
                                              INSTALL_RPATH "$ORIGIN/lib")
add_dependencies(tutti_python tutti_cli)

if(SKBUILD)
  install(TARGETS tutti_python DESTINATION .)
  return()
endif()

# Copies, not links, so that the build can be moved to another machine.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tutti
     tutti/*.py tutti/*.pyi tutti/*.typed)
foreach(source ${sources})
  add_custom_command(
    OUTPUT ${package}/${source}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/tutti/${source} ${package}/${source}
    DEPENDS tutti/${source}
    VERBATIM)
  target_sources(tutti_python PRIVATE ${package}/${source})
endforeach()
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ../../bin ${package}/bin SYMBOLIC)
