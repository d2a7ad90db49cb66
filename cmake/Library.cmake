# The library is made of parts, each compiled once and then linked into both of its forms: the shared library
# `halftile` and the archive `halftile_internal`.

# halftile_add_part(<name> <source>...)
function(halftile_add_part name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE halftile_private_headers)
  set_target_properties(${name} PROPERTIES
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  foreach(form halftile halftile_internal)
    target_sources(${form} PRIVATE $<TARGET_OBJECTS:${name}>)
  endforeach()
endfunction()

# Links both forms to the libraries that a part needs.
function(halftile_link_privately)
  foreach(form halftile halftile_internal)
    target_link_libraries(${form} PRIVATE ${ARGN})
  endforeach()
endfunction()

# Exports only the symbols that a linker's version script names.
function(halftile_limit_exports target script)
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()
