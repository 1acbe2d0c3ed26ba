option(TUTTI_FABRIC "Build the libfabric transport, if its headers are found" ON)
find_path(TUTTI_FABRIC_HEADERS rdma/fabric.h)

set(sources absent.c)
if(TUTTI_FABRIC AND TUTTI_FABRIC_HEADERS)
  set(sources endpoint.c fabric.c fetch.c flush.c gpudirect.c leaked_sockets.c library.c memory.c
              provider.c receive.c restart.c send.c wait.c)
  target_include_directories(tt_transport SYSTEM PRIVATE ${TUTTI_FABRIC_HEADERS})
else()
  message(STATUS "Building without libfabric: machines will use only TCP")
endif()
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
target_sources(tt_transport PRIVATE ${sources})
