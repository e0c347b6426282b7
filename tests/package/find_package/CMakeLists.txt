cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX CUDA)

find_package(lossfold 0.1 REQUIRED)
find_package(lossfold 0.1 REQUIRED) # As when a dependency asks for it too.

add_executable(consumer ../consumer.cu exported_flags.cu)
target_link_libraries(consumer PRIVATE lossfold::lossfold)

get_target_property(options lossfold::lossfold INTERFACE_COMPILE_OPTIONS)
if(options MATCHES "fast.math|-W")
  message(FATAL_ERROR "lossfold imposes flags on its consumers: ${options}")
endif()
