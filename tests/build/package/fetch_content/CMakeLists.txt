cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
include(../program.cmake)

include(FetchContent)
FetchContent_Declare(lossfold GIT_REPOSITORY "${LOSSFOLD_URL}" GIT_TAG snapshot)
FetchContent_MakeAvailable(lossfold)

target_link_libraries(consumer PRIVATE lossfold::lossfold)
