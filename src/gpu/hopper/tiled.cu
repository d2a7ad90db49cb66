#include "gpu/hopper/candidates.hpp"
#include "gpu/hopper/families.hpp"
#include "gpu/hopper/plan.hpp"
#include "gpu/hopper/tiled.cuh"

namespace halftile::gpu::hopper {
namespace {

class TiledFamily final : public HopperFamily {
 public:
  using HopperFamily::HopperFamily;

  [[nodiscard]] std::string_view name() const override { return "hopper-tiled"; }

  void propose(const Problem& problem, const Offer& offer) const override { propose_tiled(chip(), problem, offer); }

  void launch(const Problem& problem, const Config& config, std::byte* /*scratch*/, void* stream) const override {
    const Schedule schedule = make_schedule(chip(), problem, config);
    for (int wave = 0; wave * schedule.workers < schedule.order.size(); wave += schedule.waves_per_launch) {
      with_operand_kinds(problem, [&]<class T, Layout kLayoutA, Layout kLayoutB>() {
        const auto start = [&]<int kRows>() {
          const TiledKernel<T, kLayoutA, kLayoutB, kRows> tiled(problem, config, schedule, wave);
          launch_clusters_early(tiled, tiled.grid(), stream, config.cluster_blocks());
        };
        if constexpr (kLayoutA == Layout::packed) {
          if (config.rows == 256) return start.template operator()<256>();
        } else {
          if (config.rows == 64) return start.template operator()<64>();
          if (config.rows == 192) return start.template operator()<192>();
        }
        return start.template operator()<128>();
      });
    }
  }
};

}  // namespace

std::unique_ptr<Family> make_tiled_family(const gpu::Chip& chip, const detail::Runtime& runtime) {
  return std::make_unique<TiledFamily>(chip, runtime);
}

}  // namespace halftile::gpu::hopper
