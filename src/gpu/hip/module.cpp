#include "gpu/hip/module.hpp"

#include <dlfcn.h>
#include <link.h>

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

/// The path of the first HIP runtime in the process, or nothing. Wheels add a hash to the name, or drop its version.
std::string loaded_runtime() {
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
    if (!std::filesystem::path(library->dlpi_name).filename().string().starts_with("libamdhip64")) return 0;
    *static_cast<std::string*>(found) = library->dlpi_name;
    return 1;
  };
  std::string path;
  dl_iterate_phdr(visit, &path);
  return path;
}

/// Makes a runtime's functions visible to the modules: the loaded one's, or else those of the one that the build found.
bool open_runtime() {
  constexpr int kMode = RTLD_LAZY | RTLD_GLOBAL;
  if (const std::string path = loaded_runtime(); !path.empty())
    return dlopen(path.c_str(), kMode | RTLD_NOLOAD) != nullptr;
  return dlopen(HALFTILE_HIP_DIRECTORY "/" HALFTILE_HIP_SONAME, kMode) != nullptr ||
         dlopen(HALFTILE_HIP_SONAME, kMode) != nullptr;
}

std::string loading_error() {
  const char* cause = dlerror();
  return std::string("the HIP back end could not be loaded (") + (cause == nullptr ? "no cause given" : cause) + ")";
}

}  // namespace

void* gpu::find_in_module(const char* file, const char* symbol, std::string& why_not) {
  void* module = dlopen((kLibraryDirectory / file).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* found = module == nullptr ? nullptr : dlsym(module, symbol);
  if (found == nullptr) why_not = loading_error();
  return found;
}

detail::Platform detail::open_hip() {
  if (!open_runtime()) return {{}, loading_error()};
  Platform platform;
  if (void* open = gpu::find_in_module("libhalftile_hip.so", "halftile_open_hip", platform.why_empty)) {
    reinterpret_cast<decltype(&halftile_open_hip)>(open)(platform);
  }
  return platform;
}

}  // namespace halftile
