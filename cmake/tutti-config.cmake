# Defines tutti::tutti, the shared library, and tutti::tutti_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(OpenSSL 3)
include("${CMAKE_CURRENT_LIST_DIR}/tutti-targets.cmake")
