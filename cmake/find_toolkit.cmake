# Looks for the CUDA Toolkit, for this project and for the installed package. Without one the CPU half still
# works, so that is a fault only if the project asks for CUDA. The caller reports lossfold_toolkit_error.
set(lossfold_cuda_minimum 12.6)
set(lossfold_toolkit_error "")

# The version is compared here, because CMake 4.4.0 stops with an error when it rejects one itself.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_VERSION VERSION_LESS lossfold_cuda_minimum)
  set(CUDAToolkit_FOUND FALSE)
endif()

if(CUDAToolkit_FOUND)
  if(NOT lossfold_FIND_QUIETLY)
    message(STATUS "lossfold: CUDA Toolkit ${CUDAToolkit_VERSION} in ${CUDAToolkit_BIN_DIR}")
  endif()
  return()
endif()

block(PROPAGATE lossfold_toolkit_error)
  if(NOT CUDAToolkit_VERSION)
    set(reason "no CUDA Toolkit was found")
  elseif(CUDAToolkit_VERSION VERSION_LESS lossfold_cuda_minimum)
    set(reason "CUDA ${CUDAToolkit_VERSION} is older than ${lossfold_cuda_minimum}")
  else()
    set(reason "CUDA ${CUDAToolkit_VERSION} lacks its runtime's headers or library")
  endif()

  if(CMAKE_CUDA_COMPILER)
    set(lossfold_toolkit_error "lossfold: ${reason}, but this project has a CUDA compiler")
  elseif((CUDAToolkit_ROOT OR DEFINED ENV{CUDAToolkit_ROOT}) AND NOT CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit)
    set(lossfold_toolkit_error "lossfold: ${reason}, but CUDAToolkit_ROOT asks for one")
  elseif(CUDAToolkit_VERSION)
    message(WARNING "lossfold: ${reason}, so the GPU half is left out. Set CUDAToolkit_ROOT to another "
                    "toolkit, or CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit to ON for the CPU alone.")
  elseif(NOT lossfold_FIND_QUIETLY)
    message(STATUS "lossfold: ${reason}, so the GPU half is left out")
  endif()
endblock()
