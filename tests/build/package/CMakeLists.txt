# Uses lossfold as others will: from projects outside this build, by every supported route.
set(work "${CMAKE_CURRENT_BINARY_DIR}/work")

add_test(NAME package/install COMMAND "${CMAKE_COMMAND}" "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DWORK=${work}"
                                      -P "${CMAKE_CURRENT_SOURCE_DIR}/install.cmake")
set_tests_properties(package/install PROPERTIES FIXTURES_SETUP installed)

find_package(Git QUIET)
add_test(NAME package/repository
         COMMAND "${CMAKE_COMMAND}" "-DGIT=${GIT_EXECUTABLE}" "-DSOURCE=${PROJECT_SOURCE_DIR}"
                 "-DREPOSITORY=${work}/repository" -P "${CMAKE_CURRENT_SOURCE_DIR}/repository.cmake")
set_tests_properties(package/repository PROPERTIES FIXTURES_SETUP repository)

# Consumers use this build's toolchain.
set(environment "CXX=${CMAKE_CXX_COMPILER}" "CMAKE_GENERATOR=${CMAKE_GENERATOR}")
if(CUDAToolkit_FOUND)
  string(REPLACE ";" "$<SEMICOLON>" architectures "${CMAKE_CUDA_ARCHITECTURES}")
  list(APPEND environment "CUDACXX=${CMAKE_CUDA_COMPILER}" "CUDAHOSTCXX=${CMAKE_CUDA_HOST_COMPILER}"
       "CUDAARCHS=${architectures}")
  set(toolkit_options "-DWITH_CUDA=ON;-DCUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..")
elseif(CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit)
  set(toolkit_options -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON)
endif()

# Configures the project in the folder of this name afresh, with the options that follow, builds it and runs it.
function(lossfold_add_consumer name)
  list(APPEND ARGN ${toolkit_options})
  add_test(
    NAME package/${name}
    COMMAND "${CMAKE_COMMAND}" -E env ${environment}
            "${CMAKE_COMMAND}" "-DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/${name}" "-DBINARY=${work}/${name}"
            "-DOPTIONS=${ARGN}" -P "${CMAKE_CURRENT_SOURCE_DIR}/consume.cmake")
endfunction()

lossfold_add_consumer(find_package "-DCMAKE_PREFIX_PATH=${work}/prefix")
lossfold_add_consumer(cxx_only "-DCMAKE_PREFIX_PATH=${work}/prefix")
lossfold_add_consumer(fetch_content "-DLOSSFOLD_URL=file://${work}/repository")
lossfold_add_consumer(add_subdirectory "-DLOSSFOLD_PATH=${PROJECT_SOURCE_DIR}")
set_tests_properties(package/find_package package/cxx_only PROPERTIES FIXTURES_REQUIRED installed)
set_tests_properties(package/fetch_content PROPERTIES FIXTURES_REQUIRED repository)
if(NOT Git_FOUND)
  set_tests_properties(package/repository package/fetch_content PROPERTIES DISABLED ON)
endif()

if(CUDAToolkit_FOUND)
  add_test(NAME package/plain_nvcc
           COMMAND ${lossfold_nvcc} "${CMAKE_CURRENT_SOURCE_DIR}/consumer.cu" -o plain_nvcc --run)
  add_test(NAME package/manual
           COMMAND "${CMAKE_COMMAND}" -E env ${environment}
                   "${CMAKE_COMMAND}" "-DMANUAL=${PROJECT_SOURCE_DIR}/docs/building.md" "-DWORK=${work}/manual"
                   "-DPREFIX=${work}/prefix" -P "${CMAKE_CURRENT_SOURCE_DIR}/manual.cmake")
  set_tests_properties(package/manual PROPERTIES FIXTURES_REQUIRED installed)
  add_subdirectory(two_libraries)
endif()
add_subdirectory(headers)
add_subdirectory(toolkit)
