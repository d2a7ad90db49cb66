# Installs BUILD, moves the prefix to show that no path is fixed, and then uses it as another project would.
function(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(work ${BUILD}/tests/install)
file(REMOVE_RECURSE ${work})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/first)
file(RENAME ${work}/first ${work}/prefix)

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B ${work}/user -G ${GENERATOR} -DCMAKE_PREFIX_PATH=${work}/prefix
  -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_CXX_FLAGS=${FLAGS} -DEXAMPLE=${EXAMPLE}
  -DHALFTILE_HIP=${HIP} -DHALFTILE_HIP_ARCHITECTURES=gfx942)
run(${CMAKE_COMMAND} --build ${work}/user)
run(${work}/user/example)
run(${work}/user/manual/reverse emulator:cdna3)
run(${work}/user/manual/reverse emulator:sm80)
execute_process(COMMAND ${work}/user/racy_reverse ERROR_VARIABLE error)
file(STRINGS ${work}/user/racy/error.txt shown)
if(NOT shown OR NOT error MATCHES "${shown}")
  message(FATAL_ERROR "Without its barrier, the kernel does not give the error in docs/kernels.md, but: ${error}")
endif()
if(CLI)
  run(${work}/prefix/bin/halftile matmul 64 8 64 --sparse --device cpu)
endif()
