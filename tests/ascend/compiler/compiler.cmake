# What `make test-ascend-compiler` loads: the Ascend emulator, under the names that Huawei's compiler gives instructions.
add_library(halftile_ascend_instructions MODULE EXCLUDE_FROM_ALL ascend/compiler/instructions.cpp
  ${PROJECT_SOURCE_DIR}/src/ascend/emulator/memory.cpp ${PROJECT_SOURCE_DIR}/src/ascend/emulator/program.cpp)
target_link_libraries(halftile_ascend_instructions PRIVATE halftile_private_headers ${CMAKE_DL_LIBS})
