# Enables CUDA for the architectures that the user chose, else for the GPUs present, else for sm_90.

# The toolkit may have been found where nvcc is not on the PATH.
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
endif()

if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
  enable_language(CUDA)
else()
  enable_language(CUDA)
  # "native" is an error without a GPU, so look at what it would expand to.
  if(CMAKE_CUDA_ARCHITECTURES_NATIVE MATCHES "^[0-9]")
    set_property(CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY VALUE "${CMAKE_CUDA_ARCHITECTURES_NATIVE}")
  else()
    set_property(CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY VALUE 90-real)
  endif()
endif()
message(STATUS "lossfold: CUDA architectures: ${CMAKE_CUDA_ARCHITECTURES}")
