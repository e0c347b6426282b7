# Installs SOURCE as the manual says, then moves the result to WORK/prefix: the package must be relocatable.
cmake_minimum_required(VERSION 3.25)

file(REMOVE_RECURSE "${WORK}/install" "${WORK}/prefix")
execute_process(COMMAND "${CMAKE_COMMAND}" -S "${SOURCE}" -B "${WORK}/install" COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND "${CMAKE_COMMAND}" --install "${WORK}/install" --prefix "${WORK}/install/prefix"
                COMMAND_ERROR_IS_FATAL ANY)
file(RENAME "${WORK}/install/prefix" "${WORK}/prefix")
