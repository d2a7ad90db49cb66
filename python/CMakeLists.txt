find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

nanobind_add_module(halftile_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  binding/array.cpp
  binding/call.cpp
  binding/checkpoint.cpp
  binding/matmul.cpp
  binding/module.cpp
  binding/packed.cpp
  binding/reduce.cpp
  binding/sparse.cpp)
set_target_properties(halftile_python PROPERTIES OUTPUT_NAME _core)
target_link_libraries(halftile_python PRIVATE halftile::halftile)
target_compile_definitions(halftile_python PRIVATE HALFTILE_VERSION="${PROJECT_VERSION}")

# The package holds the library and the command too. `cmake --install BUILD --component python` writes it.
set(into_package DESTINATION halftile COMPONENT python EXCLUDE_FROM_ALL)
foreach(target halftile halftile_cli halftile_hip halftile_hip_kernels halftile_python)
  if(TARGET ${target})
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
    install(TARGETS ${target} LIBRARY ${into_package} NAMELINK_SKIP RUNTIME ${into_package})
  endif()
endforeach()
if(NOT SKBUILD)
  install(DIRECTORY halftile/ ${into_package} PATTERN __pycache__ EXCLUDE)
endif()
