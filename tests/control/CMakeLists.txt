tutti_test(control_mesh SOURCES mesh.c LIBRARIES test_faults LABELS faults)
tutti_test(control_sockets SOURCES sockets.c LIBRARIES test_faults LABELS faults)
tutti_test(control_resets SOURCES resets.c LIBRARIES test_faults test_resets LABELS faults)

tutti_test(control_conn SOURCES conn.c LIBRARIES tutti_static test_resets)
target_include_directories(test_control_conn PRIVATE ${PROJECT_SOURCE_DIR}/src)

tutti_test(control_waiting SOURCES waiting.c LIBRARIES test_support test_pretend)
target_include_directories(test_control_waiting PRIVATE ${PROJECT_SOURCE_DIR}/src)

tutti_model_test(control_model_resume resume.pml)
tutti_model_test(control_model_wake wake.pml)
tutti_model_test(control_model_wake_classes wake_classes.pml)
