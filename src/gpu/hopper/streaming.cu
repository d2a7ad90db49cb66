#include "gpu/hopper/candidates.hpp"
#include "gpu/hopper/families.hpp"
#include "gpu/hopper/plan.hpp"
#include "gpu/hopper/streaming.cuh"

namespace halftile::gpu::hopper {
namespace {

class StreamingFamily final : public HopperFamily {
 public:
  using HopperFamily::HopperFamily;

  [[nodiscard]] std::string_view name() const override { return "hopper-streaming"; }

  void propose(const Problem& problem, const Offer& offer) const override { propose_streaming(chip(), problem, offer); }

  void launch(const Problem& problem, const Config& config, std::byte* /*scratch*/, void* stream) const override {
    const Chip current = chip();
    with_operand_kinds(problem, [&]<class T, Layout kLayoutA, Layout kLayoutB>() {
      const StreamingKernel<T, kLayoutA, kLayoutB> streaming(problem, config, read_once(current, problem),
                                                             lets_next_kernel_start(current, problem, config));
      launch_clusters_early(streaming, streaming.grid(), stream, config.cluster_blocks());
    });
  }
};

}  // namespace

std::unique_ptr<Family> make_streaming_family(const gpu::Chip& chip, const detail::Runtime& runtime) {
  return std::make_unique<StreamingFamily>(chip, runtime);
}

}  // namespace halftile::gpu::hopper
