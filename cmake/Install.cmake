# The library, its headers, the command, and a package for find_package(halftile).
include(CMakePackageConfigHelpers)

install(TARGETS halftile halftile_emulator halftile_kernel EXPORT halftile)
if(TARGET halftile_hip)
  install(TARGETS halftile_hip halftile_hip_kernels LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/halftile TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/halftile)
install(EXPORT halftile NAMESPACE halftile:: FILE halftile-targets.cmake DESTINATION ${package_dir})
install(FILES cmake/halftile-config.cmake cmake/Hip.cmake cmake/Kernels.cmake DESTINATION ${package_dir})
# Public names are kept for good, so a project that asks for one release builds with every later one.
write_basic_package_version_file(halftile-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/halftile-config-version.cmake DESTINATION ${package_dir})

if(HALFTILE_CLI)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET halftile_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS halftile_cli)
endif()
