find_package(nlohmann_json 3.11 REQUIRED)
target_link_libraries(halftile PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_sources(halftile PRIVATE
  api.cpp
  config.cpp
  contents.cpp
  copies.cpp
  destination.cpp
  file.cpp
  folder.cpp
  index.cpp
  json.cpp
  masks.cpp
  models.cpp
  orientation.cpp
  parts.cpp
  reader.cpp
  rewrite.cpp
  safetensors.cpp
  staging.cpp
  tensor.cpp
  unstructured.cpp
  writer.cpp)
