# The module through which PyTorch switches from Gloo. Python finds an entry point only in a package's
# metadata: the wheel's is in pyproject.toml, and a folder for PYTHONPATH gets this stand-in.
function(tutti_offer_gloo_switch folder)
  configure_file(_tutti_gloo.py ${folder}/_tutti_gloo.py COPYONLY)
  file(CONFIGURE OUTPUT ${folder}/tutti_gloo.egg-info/PKG-INFO
       CONTENT "Metadata-Version: 2.1\nName: tutti-gloo\nVersion: ${PROJECT_VERSION}\n")
  file(CONFIGURE OUTPUT ${folder}/tutti_gloo.egg-info/entry_points.txt
       CONTENT "[torch.backends]\ntutti_gloo = _tutti_gloo:load\n")
endfunction()

# `tutti run --gloo` adds this folder to PYTHONPATH.
tutti_offer_gloo_switch(${PROJECT_BINARY_DIR}/lib/tutti/gloo)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/tutti/gloo DESTINATION lib/tutti
        PATTERN __pycache__ EXCLUDE)

if(SKBUILD)
  install(FILES _tutti_gloo.py DESTINATION ${SKBUILD_PLATLIB_DIR})
else()
  tutti_offer_gloo_switch(${PROJECT_BINARY_DIR}/python)
endif()
