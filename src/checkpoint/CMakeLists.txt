find_package(nlohmann_json 3.11 REQUIRED)

halftile_add_part(halftile_checkpoint_objects
  api.cpp
  config.cpp
  contents.cpp
  copies.cpp
  destination.cpp
  fields.cpp
  file.cpp
  folder.cpp
  index.cpp
  json.cpp
  masks.cpp
  models.cpp
  name_pattern.cpp
  orientation.cpp
  parts.cpp
  quantized_reader.cpp
  quantized_writer.cpp
  reader.cpp
  rewrite.cpp
  safetensors.cpp
  schemes.cpp
  staging.cpp
  tensor.cpp
  unstructured.cpp
  writer.cpp)
target_link_libraries(halftile_checkpoint_objects PRIVATE nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
halftile_compile_as_one(halftile_checkpoint_objects)
# The command must take the public classes from the shared library, and a large source gets less inlining in its loops.
set_source_files_properties(api.cpp fields.cpp tensor.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# One unit of everything would take a minute to compile.
set_source_files_properties(name_pattern.cpp quantized_reader.cpp quantized_writer.cpp schemes.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# -O3 slows the build, and only the loops over whole tensors repay it.
target_compile_options(halftile_checkpoint_objects PRIVATE $<$<CONFIG:Release>:-O2>)
set_source_files_properties(fields.cpp tensor.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

# For the command, which needs more of this folder than the public reader and writer.
add_library(halftile_checkpoint STATIC EXCLUDE_FROM_ALL
  $<TARGET_OBJECTS:halftile_checkpoint_objects> $<TARGET_OBJECTS:halftile_host>)
target_link_libraries(halftile_checkpoint PUBLIC halftile::halftile PRIVATE OpenMP::OpenMP_CXX)
