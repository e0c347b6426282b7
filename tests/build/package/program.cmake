# The program of a consumer: CUDA if WITH_CUDA is set, else plain C++.
if(WITH_CUDA)
  enable_language(CUDA)
  add_executable(consumer "${CMAKE_CURRENT_LIST_DIR}/consumer.cu")
else()
  add_executable(consumer "${CMAKE_CURRENT_LIST_DIR}/cxx_only/consumer.cpp")
endif()
