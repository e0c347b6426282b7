# Installs the headers and a relocatable package for find_package(lossfold).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/lossfold")

# Before 1.0, a new minor version may break the API.
write_basic_package_version_file(lossfold-config-version.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)

install(DIRECTORY include/lossfold TYPE INCLUDE)
install(TARGETS lossfold EXPORT lossfold-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT lossfold-targets NAMESPACE lossfold:: DESTINATION "${package_dir}")
install(
  FILES cmake/lossfold-config.cmake "${PROJECT_BINARY_DIR}/lossfold-config-version.cmake"
        cmake/find_toolkit.cmake cmake/use_toolkit.cmake
  DESTINATION "${package_dir}")
