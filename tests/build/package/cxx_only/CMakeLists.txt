cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(lossfold 0.1 REQUIRED)

add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE lossfold::lossfold)

get_target_property(libraries lossfold::lossfold INTERFACE_LINK_LIBRARIES)
if(CMAKE_CUDA_COMPILER_LOADED OR libraries MATCHES "CUDA")
  message(FATAL_ERROR "lossfold brought CUDA into a C++ project")
endif()
