# Configures the first CMake block of MANUAL in WORK, against the package in PREFIX, and checks that nvcc is told to
# build for the GPU at hand and for no other.
cmake_minimum_required(VERSION 3.25)

file(READ "${MANUAL}" text)
string(REGEX MATCH "```cmake\n([^`]*)```" block "${text}")
file(REMOVE_RECURSE "${WORK}")
file(WRITE "${WORK}/CMakeLists.txt" "${CMAKE_MATCH_1}")
file(TOUCH "${WORK}/app.cu")
execute_process(COMMAND "${CMAKE_COMMAND}" -S "${WORK}" -B "${WORK}/build" "-DCMAKE_PREFIX_PATH=${PREFIX}"
                        -DCMAKE_EXPORT_COMPILE_COMMANDS=ON COMMAND_ERROR_IS_FATAL ANY)

file(READ "${WORK}/build/compile_commands.json" commands)
if(NOT commands MATCHES "-arch=native" OR commands MATCHES "generate-code")
  message(FATAL_ERROR "The manual's project does not build for the GPU at hand: ${commands}")
endif()
