# Finds OpenSSL. A wheel for other machines links it into the library, whose version script hides
# it from any other OpenSSL in the process, and must then carry its licence.
set(TUTTI_BUNDLED_OPENSSL_LICENSE "" CACHE FILEPATH
    "For a wheel: link OpenSSL statically, and include this file as its licence")
if(TUTTI_BUNDLED_OPENSSL_LICENSE)
  set(OPENSSL_USE_STATIC_LIBS ON)
  add_compile_definitions(TT_BUNDLED_OPENSSL)
  install(FILES ${TUTTI_BUNDLED_OPENSSL_LICENSE} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/openssl
          RENAME LICENSE)
endif()
find_package(OpenSSL 3 REQUIRED)
