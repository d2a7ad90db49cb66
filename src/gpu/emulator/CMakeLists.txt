target_sources(halftile PRIVATE
  banks.cpp
  block.cpp
  fiber.cpp
  machine.cpp
  matrix_unit.cpp
  platform.cpp
  shared_memory.cpp)
