halftile_add_part(halftile_ascend backend.cpp launch.cpp emulator/memory.cpp emulator/program.cpp)
