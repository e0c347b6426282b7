# Defines lossfold_cblas and lossfold_cublas where those libraries are found. Heads need one for their products.
if(TARGET CUDA::cublas)
  add_library(lossfold_cublas INTERFACE IMPORTED)
  target_link_libraries(lossfold_cublas INTERFACE CUDA::cublas)
else()
  message(STATUS "lossfold: cuBLAS not found; its tests are not built")
endif()

# CMake's FindBLAS knows only the Fortran interface.
find_path(LOSSFOLD_CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas)
find_library(LOSSFOLD_CBLAS_LIBRARY NAMES openblas cblas)
mark_as_advanced(LOSSFOLD_CBLAS_INCLUDE_DIR LOSSFOLD_CBLAS_LIBRARY)

if(LOSSFOLD_CBLAS_INCLUDE_DIR AND LOSSFOLD_CBLAS_LIBRARY)
  add_library(lossfold_cblas INTERFACE IMPORTED)
  target_include_directories(lossfold_cblas INTERFACE "${LOSSFOLD_CBLAS_INCLUDE_DIR}")
  target_link_libraries(lossfold_cblas INTERFACE "${LOSSFOLD_CBLAS_LIBRARY}")
else()
  message(STATUS "lossfold: no CBLAS found; its tests and the classifier example are not built")
endif()
