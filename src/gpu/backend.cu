#include <memory>
#include <utility>

#include "gpu/multiplier.hpp"
#include "gpu/target.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

detail::Backend make_backend(std::unique_ptr<Runtime> runtime, const Chip& chip, Families preferred) {
  add_portable_families(chip, preferred);
  detail::Backend backend{};
  backend.packer = make_packer(*runtime);
  backend.multiplier = std::make_unique<Multiplier>(*runtime, std::move(preferred), copy_rows);
  backend.runtime = std::move(runtime);
  return backend;
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
