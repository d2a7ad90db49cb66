#include "gpu/hopper/cost_model.hpp"
#include "gpu/hopper/families.hpp"
#include "gpu/hopper/plan.hpp"
#include "gpu/hopper/streaming.cuh"

namespace halftile::gpu::hopper {
namespace {

class StreamingFamily final : public Family {
 public:
  explicit StreamingFamily(const Chip& chip) : chip_(chip) {}

  [[nodiscard]] std::string_view name() const override { return "hopper-streaming"; }

  void propose(const Problem& problem, const Offer& offer) const override { propose_streaming(chip_, problem, offer); }

  void launch(const Problem& problem, const Config& config, std::byte* /*scratch*/, void* stream) const override {
    with_operand_kinds(problem, [&]<class T, Layout kLayoutA, Layout kLayoutB>() {
      const StreamingKernel<T, kLayoutA, kLayoutB> streaming(problem, config, a_is_read_once(chip_, problem));
      launch_clusters_early(streaming, streaming.grid(), stream, config.splits);
    });
  }

 private:
  Chip chip_;
};

}  // namespace

std::unique_ptr<Family> make_streaming_family(const Chip& chip) { return std::make_unique<StreamingFamily>(chip); }

}  // namespace halftile::gpu::hopper
