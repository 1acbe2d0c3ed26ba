tutti_layer(stats counters.c file.c lateness.c printable.c rows.c status.c status_search.c trace.c
                  trace_file.c)

if(TUTTI_NVCC)
  file(REAL_PATH ${TUTTI_NVCC} nvcc)
  get_filename_component(nvcc_folder ${nvcc} DIRECTORY)
  find_path(TUTTI_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ${nvcc_folder}/../include)
endif()
if(TUTTI_NVTX_INCLUDE)
  target_sources(tt_stats PRIVATE nvtx.c)
  target_include_directories(tt_stats SYSTEM PRIVATE ${TUTTI_NVTX_INCLUDE})
else()
  target_sources(tt_stats PRIVATE no_nvtx.c)
endif()
