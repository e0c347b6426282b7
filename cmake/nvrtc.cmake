# Defines lossfold_nvrtc, for programs that compile the library's kernels at run time and launch them. The
# runtime can load such code from CUDA 12.8 on.
if(CUDAToolkit_VERSION VERSION_LESS 12.8)
  message(STATUS "lossfold: CUDA is older than 12.8; the NVRTC example and tests are not built")
  return()
endif()

list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE folders)
list(APPEND folders ${CUDAToolkit_INCLUDE_DIRS} "${PROJECT_SOURCE_DIR}/include")
list(JOIN folders : folders)

add_library(lossfold_nvrtc INTERFACE IMPORTED)
target_compile_definitions(lossfold_nvrtc INTERFACE LOSSFOLD_INCLUDE_PATH="${folders}")
target_link_libraries(lossfold_nvrtc INTERFACE CUDA::nvrtc CUDA::cudart_static)
