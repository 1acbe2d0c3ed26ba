tutti_test(control_mesh SOURCES mesh.c LIBRARIES test_faults LABELS faults)

tutti_model_test(control_model_wake wake.pml)
