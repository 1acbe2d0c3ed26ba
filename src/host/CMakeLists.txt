tutti_layer(host batch.c channels.c costs.c fusion.c helpers.c host.c local.c low_latency.c
                 offers.c openmp.c pair_pipeline.c run.c step.c)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # Without this, a prefetch for writing fetches the cache line only for reading.
  target_compile_options(tt_host PRIVATE -mprfchw)
endif()
