// Assembles the CPU back end.
#include "core/backend.hpp"
#include "core/fail.hpp"
#include "cpu/bytes/byte_math.hpp"
#include "cpu/isa/isa.hpp"
#include "cpu/matmul/multiplier.hpp"
#include "cpu/pack/packer.hpp"
#include "cpu/pack/prepacker.hpp"
#include "cpu/quantize/quantizer.hpp"
#include "cpu/reduce/reducer.hpp"
#include "host/runtime.hpp"
#include "host/team.hpp"

namespace halftile::detail {

Platform open_cpu() {
  const int threads = available_threads({});
  Platform platform;
  Backend& backend = platform.slots.emplace_back().backend;
  backend.runtime = std::make_unique<HostRuntime>(
      concat(cpu::model_name(), " (", name(cpu::best_isa()), ", ", threads, threads == 1 ? " thread)" : " threads)"));
  backend.packer = cpu::make_packer();
  backend.multiplier = cpu::make_multiplier();
  backend.reducer = cpu::make_reducer(*backend.runtime);
  backend.byte_math = cpu::make_byte_math();
  backend.quantizer = cpu::make_quantizer();
  backend.prepacker = cpu::make_prepacker();
  return platform;
}

}  // namespace halftile::detail
