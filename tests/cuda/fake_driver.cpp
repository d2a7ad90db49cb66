// A stand-in for an NVIDIA driver that is too old: it can say its version, and nothing else.
#include <string_view>

// NOLINTBEGIN(readability-identifier-naming): CUDA names these.
extern "C" {

int cuInit(unsigned /*flags*/) { return 0; }

int cuDriverGetVersion(int* version) {
  *version = 11'040;
  return 0;
}

int cuGetProcAddress_v2(const char* symbol, void** function, int /*version*/, unsigned long /*flags*/, int* status) {
  const std::string_view name = symbol;
  *function = name == "cuInit"               ? reinterpret_cast<void*>(cuInit)
              : name == "cuDriverGetVersion" ? reinterpret_cast<void*>(cuDriverGetVersion)
              : name == "cuGetProcAddress"   ? reinterpret_cast<void*>(cuGetProcAddress_v2)
                                             : nullptr;
  if (status != nullptr) *status = *function == nullptr ? 1 : 0;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
