#include "gpu/hip/module.hpp"

#include <dlfcn.h>

#include <filesystem>

namespace halftile {
namespace {

// Found while the library loads: its path may be relative to a working directory that changes later.
const std::filesystem::path kLibraryDirectory = [] {
  Dl_info library{};
  dladdr(&kLibraryDirectory, &library);
  std::error_code ignored;
  return std::filesystem::absolute(library.dli_fname, ignored).parent_path();
}();

}  // namespace

void* gpu::find_in_module(const char* file, const char* symbol, std::string& why_not) {
  void* module = dlopen((kLibraryDirectory / file).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* found = module == nullptr ? nullptr : dlsym(module, symbol);
  if (found == nullptr) why_not = std::string("the HIP back end could not be loaded (") + dlerror() + ")";
  return found;
}

detail::Platform detail::open_hip() {
  Platform platform;
  if (void* open = gpu::find_in_module("libhalftile_hip.so", "halftile_open_hip", platform.why_empty)) {
    reinterpret_cast<decltype(&halftile_open_hip)>(open)(platform);
  }
  return platform;
}

}  // namespace halftile
