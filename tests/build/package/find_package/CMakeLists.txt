cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
include(../program.cmake)

find_package(lossfold 0.1 REQUIRED) # As the first release's manual has it.
find_package(lossfold 0.1 REQUIRED) # As when a dependency asks for it too.

if(WITH_CUDA)
  target_sources(consumer PRIVATE exported_flags.cu)
endif()
target_link_libraries(consumer PRIVATE lossfold::lossfold)

get_target_property(options lossfold::lossfold INTERFACE_COMPILE_OPTIONS)
if(options MATCHES "fast.math|-W")
  message(FATAL_ERROR "lossfold imposes flags on its consumers: ${options}")
endif()
