# Compiles a target's sources as one, for targets whose time goes into the same large headers again and again.
# Names in their anonymous namespaces must then differ. `make lint-tidy` still compiles each source alone.
function(halftile_compile_as_one target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HALFTILE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()
