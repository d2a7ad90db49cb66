find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(halftile_bench_report STATIC report.cpp)
target_include_directories(halftile_bench_report PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(halftile_bench_report PUBLIC halftile_measure PRIVATE nlohmann_json::nlohmann_json)

add_subdirectory(arrays)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_subdirectory(cpu)
endif()
if(CUSPARSELT_ROOT)
  add_subdirectory(cuda)
endif()
