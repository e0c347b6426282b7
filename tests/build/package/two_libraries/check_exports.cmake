# Fails if the shared LIBRARY exports a kernel, or a function on the way from a call to a launch.
cmake_minimum_required(VERSION 3.25)

set(local_functions
    "lossfold::sum<" "detail::submit<" "detail::compile_passes<" "detail::code_for<" "detail::run_call<"
    "detail::launch_flat" "detail::device_context::launch" "detail::flat_kernel<" "detail::finalize_totals<")

function(list_symbols out)
  execute_process(COMMAND "${NM}" --demangle --defined-only ${ARGN} "${LIBRARY}" OUTPUT_VARIABLE symbols
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[^\n]*lossfold::[^\n]*" symbols "${symbols}")
  set(${out} "${symbols}" PARENT_SCOPE)
endfunction()
list_symbols(defined)
list_symbols(exported --dynamic)

foreach(pattern IN LISTS local_functions)
  if(NOT defined MATCHES "${pattern}")
    message(SEND_ERROR "No symbol matches '${pattern}': if the function was renamed, rename it here")
  endif()
  foreach(symbol IN LISTS exported)
    if(symbol MATCHES "${pattern}")
      message(SEND_ERROR "Exported, so it lacks LOSSFOLD_LOCAL: ${symbol}")
    endif()
  endforeach()
endforeach()
