# A program with strict warnings, and a plain -I, must get none from the library.
set(strict -Wshadow -Wconversion -Wsign-conversion -Wdouble-promotion -Wfloat-equal -Wcast-qual
           -Wnon-virtual-dtor)
set(stricter -Wpedantic -Wold-style-cast -Weffc++ -Wundef) # The toolkit and nvcc's generated code fail these.
set(source "${CMAKE_CURRENT_SOURCE_DIR}/calls.cpp")

add_test(NAME warnings/cxx COMMAND ${lossfold_cxx} -std=c++17 -fsyntax-only ${strict} ${stricter} "${source}")
if(LOSSFOLD_CLANG AND NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  add_test(NAME warnings/clang COMMAND "${LOSSFOLD_CLANG}" -std=c++17 -fsyntax-only -Wall -Wextra ${strict} ${stricter}
                                       -I "${PROJECT_SOURCE_DIR}/include" "${source}")
endif()
if(CUDAToolkit_FOUND)
  list(TRANSFORM strict PREPEND -Xcompiler=)
  add_test(NAME warnings/nvcc COMMAND ${lossfold_nvcc} -std=c++17 -x cu -arch=compute_75 -c -o calls.o ${strict}
                                      "${source}")
endif()

# As elsewhere, a newer compiler's warning fails only a build that asks for that.
if(lossfold_warnings_as_errors)
  get_directory_property(tests TESTS)
  set_tests_properties(${tests} PROPERTIES FAIL_REGULAR_EXPRESSION "[Ww]arning")
endif()
