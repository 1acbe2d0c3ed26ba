tutti_layer(reduce carry.c portable.c select.c tiled.c)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(tt_reduce PRIVATE avx2.c avx512.c)
  set_source_files_properties(avx2.c PROPERTIES COMPILE_OPTIONS "-mprfchw;-mavx2;-mf16c")
  set_source_files_properties(avx512.c PROPERTIES COMPILE_OPTIONS
                                                  "-mprfchw;-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl")
else()
  target_sources(tt_reduce PRIVATE neon.c)
endif()

# These checks keep the unrolled loops' vectors in memory, and make a file take over a minute to
# compile. Every access to a buffer is still checked.
if(TUTTI_SANITIZE MATCHES "address")
  set_property(
    SOURCE portable.c avx2.c avx512.c neon.c APPEND
    PROPERTY COMPILE_OPTIONS -g1 -fno-sanitize-address-use-after-scope
             -fno-sanitize=null,alignment,object-size,pointer-overflow)
endif()
