# Checks the layout of the headers under ROOT:
# - A header includes only its own layer and earlier ones. So the shared folders include no feature.
# - A feature's CPU code and GPU code do not include each other, and the code that they share includes neither.
# - A .hpp includes no .cuh, and only two headers include CUB or Thrust.
# - Every header outside detail/ declares something public, or only gathers headers, some of them public.
cmake_minimum_required(VERSION 3.25)

# A header is in the layer that matches the longest start of its path.
set(layers
    # What the features share.
    "(config|backends|float16|values|error|flat_view|view|iterators)\\.hpp"
    "detail/user_code\\.hpp"
    "detail/autodiff/"
    "dual\\.hpp"
    "detail/math/"
    "math(/|\\.hpp)"
    "reducers\\.hpp"
    "detail/core/"
    "(adaptors|kernel_operands|thread_scope)\\.hpp"
    "detail/plan/"
    "detail/call/"
    "detail/(device|host)/"
    # The features.
    "detail/elementwise/"
    "detail/rows/"
    "detail/linear/"
    "detail/segments/"
    "detail/parameters/"
    "detail/heads/"
    "detail/scopes/"
    # The losses, which no feature knows.
    "rows/(elementwise|gather|sweep|reductions)\\.hpp|losses/(constant|link)\\.hpp"
    "detail/losses/"
    "(losses|rows)(/|\\.hpp)"
    # The executors and the calls.
    "(host|device)_executor\\.hpp|(cub_backend|scopes)\\.cuh"
    "detail/[a-z_]+\\.(hpp|cuh)"
    "device_executor\\.cuh|(operands|reduce)\\.hpp"
    "(core|heads)\\."
    # Kernel matrices.
    "detail/matrices/|matrices/(point|kernels|kernel_algebra|index_reducers|matrix|solve_options)\\.hpp"
    "detail/matrices/sweeps/"
    "detail/matrices/solvers/"
    "detail/matrices/tree/"
    "matrices/"
    # What brings everything together.
    "lossfold\\."
    "hierarchical\\.cuh|detail/torch/"
    "interop/")

set(features "detail/(elementwise|rows|linear|segments|parameters|heads)")
set(gpu_names "\\.cuh$|geometry|kernel|launch|planner|tuning")

function(report header problem)
  message("${header} ${problem}")
  set_property(GLOBAL PROPERTY failed ON)
endfunction()

function(layer_of header out)
  set(index 0)
  set(longest 0)
  foreach(layer IN LISTS layers)
    string(REGEX MATCH "^(${layer})" start "${header}")
    string(LENGTH "${start}" length)
    if(length GREATER longest)
      set(longest ${length})
      set(${out} ${index} PARENT_SCOPE)
    endif()
    math(EXPR index "${index} + 1")
  endforeach()
  if(longest EQUAL 0)
    message(FATAL_ERROR "${header} is in no layer")
  endif()
endfunction()

# CPU, GPU, "shared" for the rest of a feature, or nothing for a header that may use both executors.
function(side_of header out)
  if(header MATCHES "^detail/host/|^(${features}|detail/matrices/sweeps)/host")
    set(${out} CPU PARENT_SCOPE)
  elseif(header MATCHES "^detail/device/|^(${features}|detail/matrices/sweeps)/.*(${gpu_names})")
    set(${out} GPU PARENT_SCOPE)
  elseif(header MATCHES "^${features}/")
    set(${out} shared PARENT_SCOPE)
  else()
    set(${out} "" PARENT_SCOPE)
  endif()
endfunction()

function(check_includes header includes)
  layer_of("${header}" own_layer)
  side_of("${header}" own_side)
  foreach(included IN LISTS includes)
    layer_of("${included}" layer)
    side_of("${included}" side)
    if(layer GREATER own_layer)
      report("${header}" "includes ${included}, of a later layer")
    elseif(own_side AND side MATCHES "CPU|GPU" AND NOT side STREQUAL own_side)
      report("${header}" "is ${own_side} code, but includes ${included}, which is ${side} code")
    elseif("${header} ${included}" MATCHES "\\.hpp .*\\.cuh$")
      report("${header}" "includes ${included}, which needs nvcc")
    endif()
  endforeach()
endfunction()

function(check_public header text includes)
  # CMake's expressions are greedy, so the end of each detail namespace first becomes one character.
  string(ASCII 1 end)
  set(detail "namespace (lossfold::)?detail[a-z_:]*")
  string(REGEX REPLACE "}  // ${detail}" "${end}" text "${text}")
  string(REGEX REPLACE "${detail} {[^${end}]*${end}" "" public "${text}")
  list(REMOVE_ITEM includes config.hpp)
  list(LENGTH includes count)
  list(FILTER includes EXCLUDE REGEX "^detail/")
  # A declaration starts a line, and is none of: a comment, a directive, a namespace's brace, a lone macro.
  string(REGEX REPLACE "\n(namespace |LOSSFOLD_(BEGIN|END)_HEADER)" "" public "${public}")
  if(NOT public MATCHES "\n[A-Za-z[]" AND (count LESS 2 OR NOT includes OR text MATCHES "${end}"))
    report("${header}" "has nothing public")
  endif()
endfunction()

file(GLOB_RECURSE headers RELATIVE "${ROOT}" "${ROOT}/*.hpp" "${ROOT}/*.cuh")
if(NOT headers)
  message(FATAL_ERROR "No headers under ${ROOT}")
endif()
foreach(header IN LISTS headers)
  file(READ "${ROOT}/${header}" text)
  if(text MATCHES "\n#include <(cub|thrust)/" AND NOT header MATCHES "^(cub_backend|detail/matrices/tree/sort)\\.cuh$")
    report("${header}" "includes CUB or Thrust")
  endif()
  string(REGEX MATCHALL "\n#include <lossfold/[^>]+" includes "${text}")
  list(TRANSFORM includes REPLACE "\n#include <lossfold/" "")
  check_includes("${header}" "${includes}")
  if(NOT header MATCHES "^detail/")
    check_public("${header}" "${text}" "${includes}")
  endif()
endforeach()

get_property(failed GLOBAL PROPERTY failed)
if(failed)
  message(FATAL_ERROR "The headers break the layout")
endif()
