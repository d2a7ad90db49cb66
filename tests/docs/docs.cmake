# The manual's C++. tests/install builds the project in docs/kernels.md, and tests/python runs the rest.
set(snippets ${CMAKE_CURRENT_BINARY_DIR}/snippets)

# Copies the next block of this language in the variable `text` to a file, and leaves what follows it in `text`.
function(take_block language name)
  if(NOT text MATCHES "```${language}\n([^`]+)```(.*)")
    message(FATAL_ERROR "The manual lacks the ${language} block for ${name}")
  endif()
  set(text "${CMAKE_MATCH_2}" PARENT_SCOPE)
  file(CONFIGURE OUTPUT ${snippets}/${name} CONTENT "@CMAKE_MATCH_1@" @ONLY)
endfunction()

# Copies each C++ block of a page to the next of the named files.
function(take_page page)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${page})
  file(READ ${PROJECT_SOURCE_DIR}/${page} text)
  foreach(name IN LISTS ARGN)
    take_block(cpp ${name})
  endforeach()
  if(text MATCHES "```cpp")
    message(FATAL_ERROR "${page} has a C++ block that no test runs")
  endif()
  set(text "${text}" PARENT_SCOPE)
endfunction()

# Fragments, which the tests in docs/ include.
take_page(README.md readme.inc)
take_page(docs/ascend.md ascend.inc)
take_page(docs/batches.md batches.inc)
take_page(docs/format.md format.inc)
take_page(docs/packed-math.md packed_arrays.inc match_blocks.inc)
take_page(docs/reductions.md reductions.inc)
target_sources(halftile_tests PRIVATE docs/ascend_test.cpp docs/docs_test.cpp docs/formats_test.cpp)
set_property(SOURCE docs/ascend_test.cpp docs/docs_test.cpp PROPERTY INCLUDE_DIRECTORIES ${snippets})

# A whole program and what it prints, and then a fragment.
take_page(docs/cpp.md cpp.cpp quantized.inc)
file(READ ${PROJECT_SOURCE_DIR}/docs/cpp.md text)
take_block(text cpp.txt)
file(READ ${snippets}/cpp.txt output)
add_executable(halftile_docs_example ${snippets}/cpp.cpp)
target_link_libraries(halftile_docs_example PRIVATE halftile::halftile)
add_test(NAME docs_example COMMAND halftile_docs_example)
set_tests_properties(docs_example PROPERTIES PASS_REGULAR_EXPRESSION "^${output}$")

# The command that runs an example.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/kernels.md)
file(READ ${PROJECT_SOURCE_DIR}/docs/kernels.md text)
string(REGEX MATCH "```sh\nbuild/bin/([^\n]+)" block "${text}")
separate_arguments(command UNIX_COMMAND "${CMAKE_MATCH_1}")
add_test(NAME docs_command COMMAND ${command})
