// Takes the place of peers.cpp in a build without oneDNN.
#include "quantized.hpp"

namespace halftile::bench {

std::vector<Implementation> peer_implementations(const Workload& /*workload*/) { return {}; }
std::vector<Implementation> peer_implementations(const QuantizedWorkload& /*workload*/) { return {}; }

std::string peer_versions() { return "built without oneDNN"; }

}  // namespace halftile::bench
