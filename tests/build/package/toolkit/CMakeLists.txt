# Configures projects where the toolkit is absent or too old, and checks what they are told.

# All that CMake asks of a toolkit.
set(old "${CMAKE_CURRENT_BINARY_DIR}/old")
file(GENERATE OUTPUT "${old}/bin/nvcc" CONTENT "#!/bin/sh\necho 'release 11.8, V11.8.89'\n"
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
file(GENERATE OUTPUT "${old}/include/cuda_runtime.h" CONTENT "")
file(GENERATE OUTPUT "${old}/lib64/libcudart.so" CONTENT "")

# CMake 4 takes the toolkit of CUDACXX, whatever else it is told.
list(FILTER environment EXCLUDE REGEX "^CUDACXX=")

# Tries the options that follow on both routes. CMake wraps long messages, so a space matches a line's end too.
function(lossfold_add_toolkit_test name expected)
  string(REPLACE " " "[ \n]+" expected "${expected}")
  foreach(route add_subdirectory find_package)
    add_test(NAME package/toolkit/${name}/${route}
             COMMAND "${CMAKE_COMMAND}" -E env --unset=CUDAToolkit_ROOT --unset=CUDACXX ${environment}
                     "${CMAKE_COMMAND}" --fresh -S "${CMAKE_CURRENT_SOURCE_DIR}/../${route}" -B ${name}/${route}
                     --no-warn-unused-cli "-DLOSSFOLD_PATH=${PROJECT_SOURCE_DIR}"
                     "-DCMAKE_PREFIX_PATH=${work}/prefix" ${ARGN})
    set_tests_properties(package/toolkit/${name}/${route} PROPERTIES FIXTURES_REQUIRED installed
                                                                     PASS_REGULAR_EXPRESSION "${expected}")
  endforeach()
endfunction()

set(absent -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON)
lossfold_add_toolkit_test(absent "no CUDA Toolkit was found, so the GPU half is left out.*Generating done"
                          ${absent})
lossfold_add_toolkit_test(absent_but_asked_for "no CUDA Toolkit was found, but this project has a CUDA.*incomplete"
                          ${absent} "-DCMAKE_CUDA_COMPILER=${old}/bin/nvcc")
lossfold_add_toolkit_test(old "Warning.*CUDA 11.8.89 is older than 12.6, so the GPU half.*Generating done"
                          "-DCMAKE_PROGRAM_PATH=${old}/bin")
lossfold_add_toolkit_test(old_but_asked_for "CUDA 11.8.89 is older than 12.6, but CUDAToolkit_ROOT.*incomplete"
                          "-DCUDAToolkit_ROOT=${old}")

add_test(NAME package/toolkit/cuda_header_in_cxx
         COMMAND ${lossfold_cxx} -E -o /dev/null -x c++ "${PROJECT_SOURCE_DIR}/include/lossfold/lossfold.cuh")
set_tests_properties(package/toolkit/cuda_header_in_cxx
                     PROPERTIES PASS_REGULAR_EXPRESSION "lossfold.cuh needs a CUDA compiler")
