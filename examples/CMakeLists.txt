# Every source here is a program of the same name, and a test.
file(GLOB sources CONFIGURE_DEPENDS *.cu *.cpp)
if(NOT TARGET lossfold_nccl)
  list(FILTER sources EXCLUDE REGEX "/multi_gpu\\.cu$")
endif()

foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(lossfold_example_${name} "${source}")
  set_target_properties(lossfold_example_${name} PROPERTIES OUTPUT_NAME ${name})
  lossfold_configure_target(lossfold_example_${name})
  lossfold_add_program_test(example/${name} lossfold_example_${name})
  if(name STREQUAL "multi_gpu")
    target_link_libraries(lossfold_example_${name} PRIVATE lossfold_nccl)
  endif()
endforeach()

add_custom_target(lossfold_run_demo COMMAND lossfold_example_demo USES_TERMINAL)
