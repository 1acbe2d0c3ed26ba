# The layers, from the bottom up. A file may include headers of its own layer and of earlier ones.
set(TUTTI_LAYERS base reduce plan net shm control bootstrap stats transport host gpu gpu/device
                 gpu/kernel gpu/proxy gpu/exec health tagged comm api)

if(NOT CMAKE_SCRIPT_MODE_FILE)
  return()
endif()

# Run as a script, this checks that rule for the tree in SOURCE.
function(find_layer path result)
  set(${result} -1 PARENT_SCOPE)
  set(index 0)
  foreach(layer ${TUTTI_LAYERS})
    if(path MATCHES "^${layer}/")
      set(${result} ${index} PARENT_SCOPE)
    endif()
    math(EXPR index "${index} + 1")
  endforeach()
endfunction()

file(GLOB_RECURSE files RELATIVE ${SOURCE} ${SOURCE}/*.[ch] ${SOURCE}/*.cu ${SOURCE}/*.cuh)
foreach(file ${files})
  find_layer(${file} own)
  file(STRINGS ${SOURCE}/${file} lines REGEX "^ *# *include *\".*/")
  foreach(line ${lines})
    string(REGEX REPLACE "[^\"]*\"([^\"]*)\".*" "\\1" header "${line}")
    find_layer(${header} other)
    if(other LESS 0 OR other GREATER own OR header MATCHES "\\.\\.")
      message(SEND_ERROR "src/${file} includes ${header}, which is in no layer below its own")
    endif()
  endforeach()
endforeach()
