#include "gpu/backend/make_backend.hpp"

#include <memory>
#include <utility>

#include "gpu/backend/parts.hpp"
#include "gpu/portable/kernels.hpp"
#include "gpu/select/multiplier.hpp"

namespace halftile::gpu {

template <>
detail::Backend make_backend<kernel::kTarget>(std::unique_ptr<detail::Runtime> runtime, const Chip& chip,
                                              KernelTable preferred, LaunchTokens tokens_in_clusters) {
  for_each_index<0, kPortableParts>([&]<int kPart>() { add_portable_kernels<kPart>(preferred); });
  for_each_index<0, kQuantizedParts>([&]<int kPart>() { add_quantized_kernels<kPart>(preferred); });
  for_each_index<0, kBatchedParts>([&]<int kPart>() { add_batched_kernels<kPart>(preferred); });
  detail::Backend backend{};
  backend.packer = make_packer(*runtime, chip);
  backend.multiplier = std::make_unique<Multiplier>(*runtime, chip, std::move(preferred), copy_rows);
  backend.reducer = make_reducer(*runtime, chip);
  backend.byte_math = make_byte_math(*runtime, chip);
  backend.quantizer = make_quantizer(*runtime, chip, tokens_in_clusters);
  backend.prepacker = make_prepacker(*runtime);
  backend.runtime = std::move(runtime);
  return backend;
}

}  // namespace halftile::gpu
