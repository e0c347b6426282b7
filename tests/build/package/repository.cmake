# Commits what a consumer needs from SOURCE to a new REPOSITORY. SOURCE itself may be an unpacked archive,
# or hold changes that are not committed.
cmake_minimum_required(VERSION 3.25)

file(REMOVE_RECURSE "${REPOSITORY}")
file(COPY "${SOURCE}/CMakeLists.txt" "${SOURCE}/cmake" "${SOURCE}/include" DESTINATION "${REPOSITORY}")

# A git hook that runs the tests sets these to the developer's own repository.
foreach(variable GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE)
  unset(ENV{${variable}})
endforeach()
set(ENV{GIT_CONFIG_GLOBAL} /dev/null)

function(git)
  execute_process(COMMAND "${GIT}" -C "${REPOSITORY}" -c user.name=test -c user.email=test@example.invalid ${ARGN}
                  COMMAND_ERROR_IS_FATAL ANY)
endfunction()
git(init --quiet)
git(add --all)
git(commit --quiet --message snapshot)
git(tag snapshot)
