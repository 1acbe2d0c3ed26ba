# The drop-in libnccl. It is installed in its own folder, so that no program loads it by accident.
add_library(tutti_nccl SHARED buffers.c call.c child_job.c collectives.c comm.c device.c
                              environment.c errors.c group.c grow.c handle.c init.c operators.c
                              suspend.c unsupported.c)
target_link_libraries(tutti_nccl PRIVATE tutti cuda_loader Threads::Threads)
target_compile_options(tutti_nccl PRIVATE -fno-semantic-interposition -fno-plt)

# As in NCCL, each export but one has an alias with a leading p, which profilers call.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS exports.txt)
file(STRINGS exports.txt profiled)
list(REMOVE_ITEM profiled ncclResetDebugInitInternal)
foreach(name ${profiled})
  target_link_options(tutti_nccl PRIVATE LINKER:--defsym=p${name}=${name})
endforeach()

set(symbol_map ${CMAKE_CURRENT_SOURCE_DIR}/nccl.map)
target_link_options(tutti_nccl PRIVATE LINKER:--version-script=${symbol_map} LINKER:-z,nodelete
                                       LINKER:-Bsymbolic-functions)
set_target_properties(tutti_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 LINK_DEPENDS ${symbol_map}
                                            LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tutti
                                            INSTALL_RPATH "$ORIGIN/..")
install(TARGETS tutti_nccl LIBRARY DESTINATION lib/tutti NAMELINK_SKIP)
