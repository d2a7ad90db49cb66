#include "gpu/hopper/cost_model.hpp"
#include "gpu/hopper/families.hpp"
#include "gpu/hopper/plan.hpp"
#include "gpu/hopper/tiled.cuh"

namespace halftile::gpu::hopper {
namespace {

class TiledFamily final : public Family {
 public:
  explicit TiledFamily(const Chip& chip) : chip_(chip) {}

  [[nodiscard]] std::string_view name() const override { return "hopper-tiled"; }

  void propose(const Problem& problem, const Offer& offer) const override { propose_tiled(chip_, problem, offer); }

  void launch(const Problem& problem, const Config& config, std::byte* /*scratch*/, void* stream) const override {
    const Schedule schedule = make_schedule(chip_, problem, config);
    with_operand_kinds(problem, [&]<class T, Layout kLayoutA, Layout kLayoutB>() {
      const auto start = [&](const auto& tiled) { launch_clusters_early(tiled, tiled.grid(), stream, config.sharers); };
      if constexpr (kLayoutA == Layout::packed) {
        if (config.rows == 256) return start(TiledKernel<T, kLayoutA, kLayoutB, 256>(problem, config, schedule));
      }
      return start(TiledKernel<T, kLayoutA, kLayoutB, 128>(problem, config, schedule));
    });
  }

 private:
  Chip chip_;
};

}  // namespace

std::unique_ptr<Family> make_tiled_family(const Chip& chip) { return std::make_unique<TiledFamily>(chip); }

}  // namespace halftile::gpu::hopper
