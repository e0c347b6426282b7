# Every header compiles without a warning: alone as C++17, and with all the others as C++20.
set(include_dir "${PROJECT_SOURCE_DIR}/include/lossfold")
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${include_dir}" "${include_dir}/*.hpp" "${include_dir}/*.cuh")
if(TARGET lossfold_nccl)
  set(nccl_flags -I "${LOSSFOLD_NCCL_INCLUDE_DIR}")
else()
  list(FILTER headers EXCLUDE REGEX "^interop/nccl")
endif()
foreach(blas cblas cublas)
  if(NOT TARGET lossfold_${blas})
    list(FILTER headers EXCLUDE REGEX "^interop/${blas}")
  endif()
endforeach()
if(TARGET lossfold_cblas)
  list(APPEND cblas_flags -idirafter "${LOSSFOLD_CBLAS_INCLUDE_DIR}")
endif()
if(NOT CUDAToolkit_FOUND)
  list(FILTER headers EXCLUDE REGEX "^detail/device/|device_executor|/axis_planner|launch|\\.cuh$")
endif()
# These include PyTorch's headers. The Python package and its tests compile them.
list(FILTER headers EXCLUDE REGEX "^(interop/torch\\.cuh|detail/torch/[^/]+)$")

# Most of a header's time goes to the few that nearly all include, so those are precompiled, smallest first. A header
# gets the last that it includes anyway, directly or not. So it sees nothing that it would not see alone.
set(foundations config.hpp detail/math/scalar.hpp math.hpp error.hpp detail/core/accumulation.hpp detail/plan/checks.hpp
                host_executor.hpp)
foreach(header IN LISTS headers)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${include_dir}/${header}")
  file(READ "${include_dir}/${header}" text)
  # Only the includes at the top count, and only those that no condition guards.
  string(REGEX REPLACE "\n#if[^\n]*(\n#include[^\n]*)*\n#endif" "" text "${text}")
  string(REGEX REPLACE "\n(#if|namespace).*" "" text "${text}")
  string(REGEX MATCHALL "\n#include <lossfold/[^>]+" includes "${text}")
  foreach(include IN LISTS includes)
    string(REPLACE "\n#include <lossfold/" "" include "${include}")
    list(APPEND "includers_of_${include}" "${header}")
  endforeach()
endforeach()

foreach(foundation IN LISTS foundations)
  string(MAKE_C_IDENTIFIER "${foundation}" stem)
  file(CONFIGURE OUTPUT ${stem}.hpp CONTENT "#include <lossfold/${foundation}>\n")
  add_test(NAME header/precompile/${foundation}
           COMMAND ${lossfold_cxx} -std=c++17 -x c++-header ${stem}.hpp -o ${stem}.hpp.gch)
  set_tests_properties(header/precompile/${foundation} PROPERTIES FIXTURES_SETUP foundations)

  set(pending ${includers_of_${foundation}})
  while(pending)
    list(POP_FRONT pending header)
    if(NOT "${foundation_of_${header}}" STREQUAL "-include;${stem}.hpp")
      set("foundation_of_${header}" -include ${stem}.hpp)
      list(APPEND pending ${includers_of_${header}})
    endif()
  endwhile()
endforeach()

foreach(header IN LISTS headers)
  string(MAKE_C_IDENTIFIER "${header}" stem)
  if(header MATCHES "\\.hpp$")
    set(compile ${lossfold_cxx} ${cblas_flags} -fsyntax-only ${foundation_of_${header}} -x c++)
  else()
    # The device pass alone: nvcc's front end still checks the host code.
    set(compile ${lossfold_nvcc} -ptx -o /dev/null -x cu)
  endif()
  file(CONFIGURE OUTPUT ${stem}.in CONTENT "#include <lossfold/${header}>\n")
  add_test(NAME header/c++17/${header} COMMAND ${compile} ${nccl_flags} -std=c++17 ${stem}.in)
  set_tests_properties(header/c++17/${header} PROPERTIES FIXTURES_REQUIRED foundations)
  cmake_path(GET header EXTENSION LAST_ONLY kind)
  string(APPEND all${kind} "#include <lossfold/${header}>\n")
endforeach()

file(CONFIGURE OUTPUT all_hpp.in CONTENT "${all.hpp}")
add_test(NAME header/c++20/hpp COMMAND ${lossfold_cxx} ${cblas_flags} -fsyntax-only -x c++ -std=c++20 all_hpp.in)
if(CUDAToolkit_FOUND)
  file(CONFIGURE OUTPUT all_cuh.in CONTENT "${all.cuh}")
  add_test(NAME header/c++20/cuh COMMAND ${lossfold_nvcc} -ptx -o /dev/null -x cu ${nccl_flags} -std=c++20 all_cuh.in)
endif()

set(check_layers -P "${CMAKE_CURRENT_SOURCE_DIR}/check_layers.cmake")
add_test(NAME header/layers COMMAND "${CMAKE_COMMAND}" "-DROOT=${include_dir}" ${check_layers})

# The check, on headers that break each of its rules.
file(CONFIGURE OUTPUT tangled/detail/host/loop.hpp CONTENT [[
#pragma once
#include <cub/cub.cuh>
#include <lossfold/detail/rows/pass.hpp>
#include <lossfold/detail/device/tuning.hpp>
#include <lossfold/detail/host/kernel.cuh>
]])
foreach(header launch pass)
  file(CONFIGURE OUTPUT tangled/detail/rows/${header}.hpp CONTENT "\n#include <lossfold/detail/rows/host.hpp>\n")
endforeach()
file(CONFIGURE OUTPUT tangled/losses/forwards.hpp CONTENT "\n#include <lossfold/math.hpp>\n")
file(CONFIGURE OUTPUT tangled/losses/private.hpp CONTENT [[
#pragma once
#include <lossfold/math.hpp>
#include <lossfold/values.hpp>
namespace lossfold {
namespace detail {
struct helper {};
}  // namespace detail
}  // namespace lossfold
]])
string(JOIN ".*" faults "includes CUB" "later layer" "is CPU code, but" "needs nvcc" "is GPU code, but"
       "is shared code, but" "forwards.hpp has nothing public" "private.hpp has nothing public" "CMake Error")
add_test(NAME header/layers/faults_are_found
         COMMAND "${CMAKE_COMMAND}" "-DROOT=${CMAKE_CURRENT_BINARY_DIR}/tangled" ${check_layers})
set_tests_properties(header/layers/faults_are_found PROPERTIES PASS_REGULAR_EXPRESSION "${faults}")

if(NOT CUDAToolkit_FOUND)
  return()
endif()

# Templates show most faults only when instantiated, and code for newer GPUs only when compiled for older ones.
set(instantiate ${lossfold_nvcc} "${CMAKE_CURRENT_SOURCE_DIR}/instantiate.cu")
# A debug build also takes more shared memory.
add_test(NAME header/instantiate/debug COMMAND ${instantiate} -std=c++17 -G -arch=sm_90 -cubin -o debug.cubin)

# No function but a kernel may spill registers: see docs/building.md. In ptxas's report, a kernel's properties follow
# a line that ends in its quoted architecture.
set(spilling_function "[^']\nptxas info +: Function properties for [^\n]*\n +[0-9]+ bytes stack frame, [1-9]")
function(lossfold_add_instantiation name)
  add_test(NAME header/instantiate/${name} COMMAND ${instantiate} -Xptxas=-v -o ${name}.out ${ARGN})
  set_tests_properties(header/instantiate/${name} PROPERTIES FAIL_REGULAR_EXPRESSION "${spilling_function}")
endfunction()

lossfold_add_instantiation(sm_75 -std=c++17 -arch=sm_75 -cubin)
lossfold_add_instantiation(sm_80_86_89 -std=c++17 -arch=compute_80 -code=sm_80,sm_86,sm_89 -fatbin)
lossfold_add_instantiation(sm_90_c++20 -std=c++20 -arch=sm_90 -c)
lossfold_add_instantiation(sm_100 -std=c++17 -arch=sm_100 -cubin)
lossfold_add_instantiation(sm_120 -std=c++17 -arch=sm_120 -cubin)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
  set_tests_properties(header/instantiate/sm_100 header/instantiate/sm_120 PROPERTIES DISABLED ON)
endif()

add_test(NAME header/spills_are_found
         COMMAND ${lossfold_nvcc} "${CMAKE_CURRENT_SOURCE_DIR}/spilling.cu" -Xptxas=-v -arch=sm_90 -cubin -o spilling.cubin)
set_tests_properties(header/spills_are_found PROPERTIES PASS_REGULAR_EXPRESSION "${spilling_function}")

# Newer toolkits cannot target such a GPU, so the preprocessor alone plays their device pass.
add_test(NAME header/old_architecture COMMAND ${lossfold_cxx} -E -o /dev/null -x c++ -D__CUDA_ARCH__=700
                                              "${include_dir}/detail/device/block_reduce.cuh")
set_tests_properties(header/old_architecture PROPERTIES PASS_REGULAR_EXPRESSION "too old. set CMAKE_CUDA_ARCHITECTURES")
