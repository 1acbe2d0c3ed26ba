# A user's project, built against an installation.
cmake_minimum_required(VERSION 3.20)
project(client C)

find_package(tutti 0.1 REQUIRED)
foreach(library tutti tutti_static)
  add_executable(with_${library} client.c)
  target_link_libraries(with_${library} tutti::${library})
endforeach()
