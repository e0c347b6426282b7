# Checks that the includes of the headers under ROOT point one way: each to its own layer or an earlier one.
cmake_minimum_required(VERSION 3.25)

set(layers
    "(config|float16|values|error|view)\\.hpp"
    "detail/user_code\\.hpp"
    "autodiff/"
    "math(/|\\.hpp)"
    "reducers\\.hpp"
    "detail/core/"
    "adaptors\\.hpp|losses(/|\\.hpp)|rows(/|\\.hpp)"
    "detail/plan/"
    "detail/call/"
    "device/|host/"
    "(operands|reduce)\\.hpp"
    "pairwise/"
    "lossfold\\."
    "hierarchical\\.cuh|interop/")

function(report header problem)
  message("${header} ${problem}")
  set_property(GLOBAL PROPERTY failed ON)
endfunction()

function(layer_of header out)
  set(index 0)
  foreach(layer IN LISTS layers)
    if(header MATCHES "^(${layer})")
      set(${out} ${index} PARENT_SCOPE)
      return()
    endif()
    math(EXPR index "${index} + 1")
  endforeach()
  message(FATAL_ERROR "${header} is in no layer")
endfunction()

file(GLOB_RECURSE headers RELATIVE "${ROOT}" "${ROOT}/*.hpp" "${ROOT}/*.cuh")
if(NOT headers)
  message(FATAL_ERROR "No headers under ${ROOT}")
endif()
foreach(header IN LISTS headers)
  file(READ "${ROOT}/${header}" text)
  if(text MATCHES "^//! Moved") # It only forwards a released name.
    continue()
  endif()
  if(text MATCHES "#include <(cub|thrust)/" AND NOT header MATCHES "^(device/cub_backend|hierarchical)\\.cuh$")
    report("${header}" "includes CUB or Thrust")
  endif()
  layer_of("${header}" own)
  string(REGEX MATCHALL "#include <lossfold/[^>]+" includes "${text}")
  list(TRANSFORM includes REPLACE "#include <lossfold/" "")
  foreach(included IN LISTS includes)
    layer_of("${included}" other)
    if(other GREATER own)
      report("${header}" "includes ${included}, of a later layer")
    elseif("${header} ${included}" MATCHES "^(device/.* host/|host/.* device/)")
      report("${header}" "includes ${included}, of the other executor")
    elseif("${header} ${included}" MATCHES "\\.hpp .*\\.cuh$")
      report("${header}" "includes ${included}, which needs nvcc")
    endif()
  endforeach()
endforeach()

get_property(failed GLOBAL PROPERTY failed)
if(failed)
  message(FATAL_ERROR "Includes must point one way")
endif()
