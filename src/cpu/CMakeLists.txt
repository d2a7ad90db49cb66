target_sources(halftile PRIVATE platform.cpp)
