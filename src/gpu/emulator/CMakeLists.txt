halftile_add_part(halftile_emulator_machine
  banks.cpp
  block.cpp
  fiber.cpp
  machine.cpp
  matrix_unit.cpp
  platform.cpp
  shared_memory.cpp)
target_link_libraries(halftile_emulator_machine PRIVATE OpenMP::OpenMP_CXX)
target_compile_definitions(halftile_devices PRIVATE HALFTILE_WITH_EMULATOR)
