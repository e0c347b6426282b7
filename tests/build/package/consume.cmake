# Configures the project SOURCE in an empty BINARY with OPTIONS, builds it, and runs its program.
cmake_minimum_required(VERSION 3.25)

file(REMOVE_RECURSE "${BINARY}")
# C++14, so that the build passes only if the lossfold target raises the standard.
execute_process(
  COMMAND "${CMAKE_COMMAND}" -S "${SOURCE}" -B "${BINARY}" --no-warn-unused-cli ${OPTIONS}
          -DCMAKE_CXX_STANDARD=14 -DCMAKE_CUDA_STANDARD=14 "-DCMAKE_RUNTIME_OUTPUT_DIRECTORY=$<1:${BINARY}>"
  COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND "${CMAKE_COMMAND}" --build "${BINARY}" COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND "${BINARY}/consumer" COMMAND_ERROR_IS_FATAL ANY)
