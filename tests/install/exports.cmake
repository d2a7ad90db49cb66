# LIBRARY must export each function that HALFTILE_API marks under HEADERS, the class Error, and nothing else.
cmake_minimum_required(VERSION 3.25)

# Names are compared without their scope, once for each overload.
set(name_pattern "operator\\(\\)|~?[A-Za-z_0-9]+")

set(marked "")
file(GLOB_RECURSE headers ${HEADERS}/*.hpp)
list(FILTER headers EXCLUDE REGEX "/export.hpp$")
foreach(header IN LISTS headers)
  file(READ ${header} text)
  string(REGEX MATCHALL "HALFTILE_API[^(;{]*(\\(\\))?\\(" declarations "${text}")
  list(TRANSFORM declarations REPLACE "^.*[ \n](${name_pattern})\\($" "\\1")
  list(APPEND marked ${declarations})
endforeach()

execute_process(COMMAND ${NM} --dynamic --demangle --defined-only ${LIBRARY}
  OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "\\[abi:[a-z0-9]+\\]" "" text "${text}")
string(REGEX MATCHALL "[^\n]+" symbols "${text}")
list(TRANSFORM symbols REPLACE "^[0-9a-f]+ . (.*)$" "\\1")
list(REMOVE_DUPLICATES symbols)  # A constructor has two symbols.

if(NOT "typeinfo for halftile::Error" IN_LIST symbols)
  message(SEND_ERROR "The type of halftile::Error is not exported")
endif()
list(FILTER symbols EXCLUDE REGEX "^(typeinfo|typeinfo name|vtable) for halftile::Error$|^halftile::Error::")

foreach(symbol IN LISTS symbols)
  set(index -1)
  if(symbol MATCHES "^halftile::([A-Za-z_]+::)*(${name_pattern})\\(")
    list(FIND marked "${CMAKE_MATCH_2}" index)
  endif()
  if(index EQUAL -1)
    message(SEND_ERROR "Exported, but not marked in a public header: ${symbol}")
  else()
    list(REMOVE_AT marked ${index})
  endif()
endforeach()
if(marked)
  message(SEND_ERROR "Marked in a public header, but not exported: ${marked}")
endif()
