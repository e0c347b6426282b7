# The part of the lossfold target that depends on the consumer's toolchain, so the installed package calls
# this too. It adds headers and no libraries: lossfold.hpp needs none, and CMake links CUDA sources itself.
function(lossfold_use_toolkit target)
  if(NOT CUDAToolkit_FOUND)
    return()
  endif()
  foreach(dir IN LISTS CUDAToolkit_INCLUDE_DIRS)
    target_include_directories(${target} SYSTEM INTERFACE "$<BUILD_INTERFACE:${dir}>")
    if(IS_DIRECTORY "${dir}/cccl") # A folder of its own since CUDA 13.
      target_include_directories(${target} SYSTEM INTERFACE "$<BUILD_INTERFACE:${dir}/cccl>")
    endif()
  endforeach()
  # Asking for a CUDA feature is an error in a C++ directory of a project that enables CUDA elsewhere.
  if(CMAKE_CUDA_COMPILER_LOADED)
    target_compile_features(${target} INTERFACE $<BUILD_INTERFACE:cuda_std_17>)
  endif()
endfunction()
