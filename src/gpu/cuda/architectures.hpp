#pragma once

#include <sstream>
#include <string>

namespace halftile::gpu {

/// Whether a GPU can run any of `built`, a list such as "80-real 80-virtual 90-real". `gpu` is 86 for sm_86.
inline bool has_code_for(int gpu, const std::string& built) {
  std::istringstream list(built);
  int architecture = 0;
  for (std::string kind; list >> architecture >> kind;) {
    // PTX serves every later GPU, but machine code only those of its major version.
    if (architecture <= gpu && (kind == "-virtual" || architecture / 10 == gpu / 10)) return true;
  }
  return false;
}

}  // namespace halftile::gpu
