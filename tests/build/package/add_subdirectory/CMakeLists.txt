cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
include(../program.cmake)

add_subdirectory("${LOSSFOLD_PATH}" lossfold)

target_link_libraries(consumer PRIVATE lossfold::lossfold)

get_directory_property(targets DIRECTORY "${LOSSFOLD_PATH}" BUILDSYSTEM_TARGETS)
get_directory_property(folders DIRECTORY "${LOSSFOLD_PATH}" SUBDIRECTORIES)
if(NOT targets STREQUAL "lossfold" OR folders)
  message(FATAL_ERROR "lossfold added more than its library: ${targets} ${folders}")
endif()
