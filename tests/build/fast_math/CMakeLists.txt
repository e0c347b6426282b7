# Builds promises.cpp with each flag that lets a compiler forget about NaN, and runs it.

# The flags go to the link too, which is what makes the CPU flush subnormal numbers.
function(lossfold_add_fast_math_test name source)
  set(target lossfold_fast_math_${name})
  add_executable(${target} "${source}")
  lossfold_configure_target(${target})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/examples")
  target_compile_options(${target} PRIVATE ${ARGN})
  if(source MATCHES "\\.cpp$")
    target_link_options(${target} PRIVATE ${ARGN})
  endif()
  lossfold_add_program_test(fast_math/${name} ${target})
endfunction()

# A sanitized loop is not optimised as a user's would be.
if(LOSSFOLD_SANITIZE)
  return()
endif()

lossfold_add_fast_math_test(ffast_math promises.cpp -O1 -ffast-math)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU") # Clang deprecates the flag, and means -O3 -ffast-math by it.
  lossfold_add_fast_math_test(ofast promises.cpp -Ofast)
endif()

if(CUDAToolkit_FOUND)
  file(CONFIGURE OUTPUT promises.cu CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/promises.cpp\"\n")
  lossfold_add_fast_math_test(use_fast_math "${CMAKE_CURRENT_BINARY_DIR}/promises.cu" --use_fast_math)
endif()

find_program(LOSSFOLD_CLANG NAMES clang++-22 clang++)
if(LOSSFOLD_CLANG AND NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  add_test(NAME fast_math/clang/build
           COMMAND "${LOSSFOLD_CLANG}" -std=c++17 -O2 -ffast-math ${cxx_warnings}
                   -I "${PROJECT_SOURCE_DIR}/include" -I "${PROJECT_SOURCE_DIR}/examples" ${toolkit_flags}
                   "${CMAKE_CURRENT_SOURCE_DIR}/promises.cpp" -o promises_clang)
  add_test(NAME fast_math/clang/run COMMAND "${CMAKE_CURRENT_BINARY_DIR}/promises_clang")
  set_tests_properties(fast_math/clang/build PROPERTIES FIXTURES_SETUP promises_clang)
  set_tests_properties(fast_math/clang/run PROPERTIES FIXTURES_REQUIRED promises_clang)
endif()
