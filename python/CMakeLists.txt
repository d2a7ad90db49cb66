find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

# DLPack's makers publish its header in apache-tvm-ffi. Python is asked where that is, as pip's isolated builds have
# their packages outside Python_SITELIB.
execute_process(COMMAND ${Python_EXECUTABLE} -c
  "import importlib.util; print(importlib.util.find_spec('tvm_ffi').submodule_search_locations[0])"
  OUTPUT_VARIABLE tvm_ffi OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(dlpack_include_dir dlpack/dlpack.h HINTS ${tvm_ffi}/include NO_CACHE)
if(NOT dlpack_include_dir)
  message(FATAL_ERROR "The Python package needs dlpack.h: run `${Python_EXECUTABLE} -m pip install apache-tvm-ffi`")
endif()

nanobind_add_module(halftile_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  binding/array.cpp
  binding/batch.cpp
  binding/call.cpp
  binding/checkpoint.cpp
  binding/matmul.cpp
  binding/module.cpp
  binding/packed.cpp
  binding/quantized.cpp
  binding/reduce.cpp
  binding/sparse.cpp)
set_target_properties(halftile_python PROPERTIES OUTPUT_NAME _core)
target_link_libraries(halftile_python PRIVATE halftile::halftile)
target_include_directories(halftile_python SYSTEM PRIVATE ${dlpack_include_dir})
halftile_compile_as_one(halftile_python)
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
