# Installs the headers and a relocatable package for find_package(lossfold).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/lossfold")

# A project that asks for an earlier release gets this one. The changelog says what it may have to change.
write_basic_package_version_file(lossfold-config-version.cmake COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)

install(DIRECTORY include/lossfold TYPE INCLUDE)
install(TARGETS lossfold EXPORT lossfold-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT lossfold-targets NAMESPACE lossfold:: DESTINATION "${package_dir}")
install(
  FILES cmake/lossfold-config.cmake "${PROJECT_BINARY_DIR}/lossfold-config-version.cmake"
        cmake/find_toolkit.cmake cmake/use_toolkit.cmake
  DESTINATION "${package_dir}")
