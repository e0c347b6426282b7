# Runs PROGRAM as a test. SKIP_RETURN_CODE would not do: LOSSFOLD_REQUIRE_GPU is known only when tests run.
cmake_minimum_required(VERSION 3.25)

execute_process(COMMAND "${PROGRAM}" RESULT_VARIABLE status)
if(status EQUAL 77)
  if("$ENV{LOSSFOLD_REQUIRE_GPU}" STREQUAL "1")
    message(FATAL_ERROR "LOSSFOLD_REQUIRE_GPU=1, but there is no GPU")
  endif()
  message(STATUS "Skipped: no GPU")
elseif(NOT status EQUAL 0)
  message(FATAL_ERROR "${PROGRAM} failed: ${status}")
endif()
