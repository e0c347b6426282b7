# The first error of a misuse has to say what to change. In each source here, a line
#   #ifdef CASE  // part of the message
# opens a case. With no case chosen the source has to compile, so it is the misuse that fails. MISUSE is
# defined in every case, to leave out correct calls that are slow to compile.
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
if(NOT CUDAToolkit_FOUND)
  list(FILTER sources EXCLUDE REGEX "\\.cu$")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})

# Parsing the library is most of a case's time.
file(CONFIGURE OUTPUT library.hpp CONTENT "#include <lossfold/lossfold.hpp>\n")
add_test(NAME compile_fail/precompile COMMAND ${lossfold_cxx} -std=c++17 -x c++-header library.hpp -o library.hpp.gch)
set_tests_properties(compile_fail/precompile PROPERTIES FIXTURES_SETUP precompiled)

foreach(source IN LISTS sources)
  cmake_path(GET source STEM topic)
  if(source MATCHES "\\.cpp$")
    set(compile ${lossfold_cxx} -std=c++17 -fsyntax-only -Wfatal-errors -include library.hpp "${source}")
  else()
    # As a user runs it: a warning is no error.
    set(compile ${lossfold_nvcc} -std=c++17 --extended-lambda -ptx -Xcudafe --error_limit=1 -o /dev/null "${source}")
    list(REMOVE_ITEM compile -Werror all-warnings)
    # nvcc hides more in a system header, which is what CMake makes of an installed package.
    list(TRANSFORM compile REPLACE "^-I$" -isystem)
  endif()
  list(TRANSFORM compile REPLACE "^-ptx$" -cuda OUTPUT_VARIABLE with_host_pass)
  add_test(NAME compile_fail/${topic}/correct_use COMMAND ${with_host_pass})
  set_tests_properties(compile_fail/${topic}/correct_use PROPERTIES FIXTURES_REQUIRED precompiled)
  if(lossfold_warnings_as_errors)
    set_tests_properties(compile_fail/${topic}/correct_use PROPERTIES FAIL_REGULAR_EXPRESSION "[Ww]arning")
  endif()

  file(STRINGS "${source}" cases REGEX "^#ifdef ")
  foreach(case IN LISTS cases)
    if(NOT case MATCHES "^#ifdef ([A-Z0-9_]+) +// ([^;]+)$")
      message(FATAL_ERROR "${source}: '${case}' needs a message that has no ';'")
    endif()
    set(macro "${CMAKE_MATCH_1}")
    string(REGEX REPLACE "[][().*+?^$|\\]" "\\\\\\0" message "${CMAKE_MATCH_2}")
    string(TOLOWER "compile_fail/${topic}/${macro}" name)
    add_test(NAME ${name} COMMAND ${compile} -DMISUSE -D${macro})
    set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED precompiled
                                            PASS_REGULAR_EXPRESSION "error[^\n]*${message}")
  endforeach()
endforeach()
