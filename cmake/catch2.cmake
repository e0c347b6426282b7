# Provides Catch2: an installed one, else conda-forge's in the build folder, else built from pinned sources.

set(catch2_version 3.8.0) # conda-forge's later builds need a newer libstdc++ than g++ 12 has.
set(catch2_sha256 1ab2de20460d4641553addfdfe6acd4109d871d5531f8f519a52ea4926303087)
set(catch2_prefix "${PROJECT_BINARY_DIR}/catch2")

find_package(Catch2 ${catch2_version} CONFIG QUIET PATHS "${catch2_prefix}")

if(NOT Catch2_FOUND AND NOT CMAKE_CROSSCOMPILING)
  find_program(LOSSFOLD_CONDA NAMES micromamba conda DOC "Installs Catch2; OFF builds it from source instead")
  if(LOSSFOLD_CONDA)
    message(STATUS "lossfold: installing Catch2 ${catch2_version} from conda-forge")
    execute_process(COMMAND "${LOSSFOLD_CONDA}" create --yes --quiet --prefix "${catch2_prefix}" --no-deps
                            --override-channels --channel conda-forge catch2=${catch2_version})
    find_package(Catch2 ${catch2_version} CONFIG QUIET PATHS "${catch2_prefix}")
  endif()
endif()

if(Catch2_FOUND)
  message(STATUS "lossfold: Catch2 ${Catch2_VERSION} in ${Catch2_DIR}")
  include("${Catch2_DIR}/Catch.cmake")
  # A Catch2 built by GCC 13 expects libstdc++ to construct std::cout; an older one leaves that to <iostream>.
  file(CONFIGURE OUTPUT construct_streams.cpp CONTENT "#include <iostream>\n")
  target_sources(Catch2::Catch2WithMain INTERFACE "${CMAKE_CURRENT_BINARY_DIR}/construct_streams.cpp")
else()
  message(STATUS "lossfold: fetching the sources of Catch2 ${catch2_version}")
  include(FetchContent)
  FetchContent_Declare(
    Catch2
    URL "https://github.com/catchorg/Catch2/archive/refs/tags/v${catch2_version}.tar.gz"
    URL_HASH SHA256=${catch2_sha256})
  FetchContent_MakeAvailable(Catch2)
  set_target_properties(Catch2 PROPERTIES SYSTEM ON) # FetchContent's own SYSTEM breaks URL_HASH in CMake 3.25.1.
  set_target_properties(Catch2 PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # Its support for string_view and other C++17 types is compiled into the library.
  target_compile_features(Catch2 PUBLIC cxx_std_17)
  include("${catch2_SOURCE_DIR}/extras/Catch.cmake")
endif()
