# The library, its headers, the command, and a package for find_package(halftile).
include(CMakePackageConfigHelpers)

install(TARGETS halftile halftile_kernel EXPORT halftile)
install(DIRECTORY include/halftile TYPE INCLUDE)

# Nothing that the library links is public, so the exported targets are the whole package.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/halftile)
install(EXPORT halftile NAMESPACE halftile:: FILE halftile-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(halftile-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/halftile-config-version.cmake DESTINATION ${package_dir})

if(HALFTILE_CLI)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET halftile_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS halftile_cli)
endif()
