add_library(doctor_driver SHARED driver.c)
set_target_properties(doctor_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)

foreach(name alone links)
  tutti_test(doctor_${name} SOURCES ${name}.c LIBRARIES cli_shell test_hosts LABELS doctor)
  add_dependencies(test_doctor_${name} tutti_cli doctor_driver)
endforeach()
