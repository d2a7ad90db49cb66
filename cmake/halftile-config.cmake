# Nothing that the library links is public, so there is no dependency to find.
include(${CMAKE_CURRENT_LIST_DIR}/halftile-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Kernels.cmake)
