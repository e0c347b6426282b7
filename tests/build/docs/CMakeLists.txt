set(script "${CMAKE_CURRENT_SOURCE_DIR}/check_docs.cmake")
add_test(NAME docs/code_and_links COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" -P "${script}")

# The check, on a small project where it has to find exactly these faults.
add_test(NAME docs/faults_are_found
         COMMAND "${CMAKE_COMMAND}" "-DROOT=${CMAKE_CURRENT_SOURCE_DIR}/faulty" -P "${script}")
string(JOIN "[^\n]*\n" faults
       "^README.md:10: code" "README.md:15: code" "README.md:19: code"
       "README.md:23: no file 'missing.md'" "README.md:23: no heading '#missing'" "CMake Error")
set_tests_properties(docs/faults_are_found PROPERTIES PASS_REGULAR_EXPRESSION "${faults}")
