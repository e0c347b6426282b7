# Defines lossfold_nccl where NCCL is found. Set NCCL_ROOT if it is neither in the toolkit nor the system.
find_path(LOSSFOLD_NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS}
          PATH_SUFFIXES include)
find_library(LOSSFOLD_NCCL_LIBRARY nccl HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR}
             PATH_SUFFIXES lib)
mark_as_advanced(LOSSFOLD_NCCL_INCLUDE_DIR LOSSFOLD_NCCL_LIBRARY)

if(LOSSFOLD_NCCL_INCLUDE_DIR AND LOSSFOLD_NCCL_LIBRARY)
  add_library(lossfold_nccl INTERFACE IMPORTED)
  target_include_directories(lossfold_nccl INTERFACE "${LOSSFOLD_NCCL_INCLUDE_DIR}")
  target_link_libraries(lossfold_nccl INTERFACE "${LOSSFOLD_NCCL_LIBRARY}")
else()
  message(STATUS "lossfold: NCCL not found; the multi-GPU example and the NCCL tests are not built")
endif()
