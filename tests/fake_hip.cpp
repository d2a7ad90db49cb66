// Preloaded in front of AMD's runtime, this reports the chips that FAKE_HIP_CHIPS lists between commas.
#include <hip/hip_runtime_api.h>

#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace {

std::vector<std::string> chips() {
  std::istringstream list(std::getenv("FAKE_HIP_CHIPS"));
  std::vector<std::string> names;
  for (std::string name; std::getline(list, name, ',');) names.push_back(name);
  return names;
}

}  // namespace

hipError_t hipGetDeviceCount(int* count) {
  *count = static_cast<int>(chips().size());
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* prop,
                                  int deviceId) {  // NOLINT(readability-identifier-naming): as HIP declares it.
  *prop = {};
  std::string("Fake").copy(prop->name, sizeof(prop->name) - 1);
  (chips().at(deviceId) + ":xnack-").copy(prop->gcnArchName, sizeof(prop->gcnArchName) - 1);
  prop->multiProcessorCount = 8;
  return hipSuccess;
}
